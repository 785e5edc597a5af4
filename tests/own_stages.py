"""Stages as a user would write them. Stored models name some, which must stay as they are."""

import os
import time
from pathlib import Path

import torch

from gpubof import Classifier, KeepAll, Selection


class Stuck(KeepAll):
    """Hangs once past the warm-up, and leaves its process number in a file to say so."""

    def __init__(self, marker=""):
        self.marker = marker

    def fit(self, training, context=None):
        self.real_ = len(training) > 4
        return self

    def select(self, features, images=None, context=None):
        if self.real_:
            Path(self.marker + os.environ.get("RANK", "")).write_text(str(os.getpid()))
            time.sleep(600)
        return features


class Forgetful(KeepAll):
    def fit(self, training, context=None):
        self.cut = 0.5
        return self


class ForgetfulAndStrict(Forgetful):
    """Keeps no point, so that no vocabulary can be learnt."""

    def select(self, features, images=None, context=None):
        return features.keep(features.strengths < 0)


class AboveQuantile(Selection):
    def __init__(self, quantile=0.5):
        self.quantile = quantile

    def fit(self, training, context):
        strengths = torch.cat(list(training.map(lambda batch: batch.features.strengths)))
        self.bounds_ = {"low": float(strengths.quantile(self.quantile)), "high": float("inf")}
        return self

    def select(self, features, images, context):
        low, high = self.bounds_["low"], self.bounds_["high"]
        return features.keep((low <= features.strengths) & (features.strengths < high))


class NearestMean(Classifier):
    def learn(self, vectors, class_numbers, kind, context):
        vectors = torch.nn.functional.normalize(vectors)
        means = [vectors[class_numbers == number].mean(0) for number in class_numbers.unique()]
        self.means_ = torch.stack(means)

    def scores(self, vectors, context=None):
        return -torch.cdist(torch.nn.functional.normalize(vectors), self.means_)
