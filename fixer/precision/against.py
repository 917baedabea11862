def verify(bench, r):
    pass
