"""scikit-learn estimators, exported by skl2onnx and by Hummingbird."""

import numpy as np
from sklearn import (
    base,
    calibration,
    cluster,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)

MODELS = {
    "linear": linear_model.LinearRegression,
    "logistic": linear_model.LogisticRegression,
    "sgd": lambda: linear_model.SGDClassifier(loss="log_loss", random_state=0),
    "poisson": linear_model.PoissonRegressor,
    "linear-svr": lambda: svm.LinearSVR(random_state=0),
    "svc": lambda: svm.SVC(),
    "tree": lambda: tree.DecisionTreeClassifier(max_depth=3, random_state=0),
    "tree-regressor": lambda: tree.DecisionTreeRegressor(max_depth=3, random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(4, max_depth=3, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=3, random_state=0),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=3, random_state=0),
    "bagging": lambda: ensemble.BaggingClassifier(linear_model.LogisticRegression(), 3, random_state=0),
    "mlp": lambda: neural_network.MLPClassifier((5,), max_iter=30, random_state=0),
    "mlp-regressor": lambda: neural_network.MLPRegressor(
        hidden_layer_sizes=(5,), activation="logistic", max_iter=30, random_state=0
    ),
    "gaussian-nb": naive_bayes.GaussianNB,
    "bernoulli-nb": naive_bayes.BernoulliNB,
    "lda": discriminant_analysis.LinearDiscriminantAnalysis,
    "calibrated": lambda: calibration.CalibratedClassifierCV(naive_bayes.GaussianNB(), cv=2),
    "neighbors": lambda: neighbors.KNeighborsRegressor(3),
    "k-means": lambda: cluster.KMeans(3, n_init=1, random_state=0),
    "mixture": lambda: mixture.GaussianMixture(2, random_state=0),
    "pca": lambda: decomposition.PCA(2),
    "svd": lambda: decomposition.TruncatedSVD(2, random_state=0),
    "normalizer": preprocessing.Normalizer,
    "min-max": preprocessing.MinMaxScaler,
    "polynomial": preprocessing.PolynomialFeatures,
    "extra-trees": lambda: ensemble.ExtraTreesRegressor(4, max_depth=4, random_state=0),
    "boosting-regressor": lambda: ensemble.GradientBoostingRegressor(n_estimators=4, random_state=0),
    "histogram-boosting": lambda: ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=3),
    "isolation-forest": lambda: ensemble.IsolationForest(n_estimators=3, random_state=0),
    "svc-probabilities": lambda: svm.SVC(probability=True, random_state=0),
    "svc-polynomial": lambda: svm.NuSVC(nu=0.2, kernel="poly"),
    "svr": lambda: svm.SVR(kernel="sigmoid"),
    "ridge-classifier": linear_model.RidgeClassifier,
    "bayesian-ridge": linear_model.BayesianRidge,
    "qda": discriminant_analysis.QuadraticDiscriminantAnalysis,
    "one-vs-rest": lambda: multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    "one-vs-one": lambda: multiclass.OneVsOneClassifier(linear_model.LogisticRegression()),
    "radius-neighbors": lambda: neighbors.RadiusNeighborsRegressor(4.0),
    "outlier-factor": lambda: neighbors.LocalOutlierFactor(5, novelty=True),
    "kernel-pca": lambda: decomposition.KernelPCA(2, kernel="rbf"),
    "bins": lambda: preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
    "ordinal-bins": lambda: preprocessing.KBinsDiscretizer(3, encode="ordinal"),
    "binarizer": preprocessing.Binarizer,
    "robust": preprocessing.RobustScaler,
    "power": preprocessing.PowerTransformer,
    "imputer": impute.SimpleImputer,
    "best-features": lambda: feature_selection.SelectKBest(feature_selection.f_regression, k=2),
    "union": lambda: pipeline.make_union(preprocessing.MaxAbsScaler(), decomposition.PCA(2)),
    "scaled-ridge": lambda: pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge()),
}
# Two classes take other paths through the converters and the runtimes.
BINARY = (
    "logistic",
    "svc",
    "svc-probabilities",
    "forest",
    "boosting",
    "histogram-boosting",
    "ridge-classifier",
    "tree",
)
MODELS |= {f"binary-{name}": MODELS[name] for name in BINARY}
IN_DOUBLE = ("linear", "logistic", "mlp", "mlp-regressor", "gaussian-nb", "k-means", "pca", "min-max", "scaled-ridge")
BY_HUMMINGBIRD = (
    *("linear", "logistic", "svc", "tree", "tree-regressor", "forest", "boosting", "mlp"),
    *("gaussian-nb", "k-means", "pca", "normalizer", "polynomial", "scaled-ridge"),
)


def export(name, path, *, exporter, dtype=np.float32):
    """Write the model, and return its input and scikit-learn's first output at two batch sizes."""
    import onnx

    random = np.random.default_rng(0)
    data = random.standard_normal((60, 4)).astype(dtype)
    target = np.abs(data @ [1.0, -2.0, 0.5, 0.0])
    model = MODELS[name]()
    model.fit(
        data,
        np.digitize(target, [1.5] if name.startswith("binary") else [0.8, 2.0])
        if base.is_classifier(model)
        else target,
    )
    if exporter == "skl2onnx":
        import skl2onnx

        options = {"zipmap": False} if base.is_classifier(model) else None
        proto = skl2onnx.to_onnx(model, data[:1], options=options, target_opset={"": 18, "ai.onnx.ml": 3})
    else:
        proto = _by_hummingbird(model, data[:3])
    onnx.save(proto, path)
    compute = model.predict if hasattr(model, "predict") else model.transform
    batches = [random.standard_normal((rows, 4)).astype(dtype) for rows in (3, 8)]
    return [({proto.graph.input[0].name: batch}, [compute(batch)]) for batch in batches]


def _by_hummingbird(model, example):
    import functools
    from unittest import mock

    import hummingbird.ml
    import torch

    # Hummingbird was written for the older exporter, and does not ask for it by name.
    with mock.patch("torch.onnx.export", functools.partial(torch.onnx.export, dynamo=False)):
        return hummingbird.ml.convert(model, "onnx", example).model
