def translate(x):
    return x
