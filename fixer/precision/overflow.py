def problems(bench, reference):
    return ()
