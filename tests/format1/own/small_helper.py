def squash(x):
    return x.tanh()
