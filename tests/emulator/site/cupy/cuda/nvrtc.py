__all__ = ["getVersion"]


def getVersion():
    return 13, 0
