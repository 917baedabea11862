def verify(bench):
    pass
