"""A driver's background work, done only when the test says so."""

from concurrent.futures import Future

from fallow.model.cluster import ClusterUnavailable


class Background:
    def __init__(self):
        self.background = []

    def in_background(self, work):
        self.background.append((future := Future(), work))
        return future

    def finish_background(self):
        while self.background:
            future, work = self.background.pop(0)
            try:
                future.set_result(work())
            except ClusterUnavailable as error:
                future.set_exception(error)
