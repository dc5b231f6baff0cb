"""The packed conversions: run on the host, and compiled for GPUs."""

import numpy as np
import pytest
from kernels.conversion_rules import ConversionRules
from projects import ROOT

import aot

MANIFESTS = ROOT / "tests" / "gpu" / "manifests" / "conversions"


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    aot.build.build(MANIFESTS, store=store, arch="host", jobs=1)
    return aot.open(store=store)


class TestOnTheHost(ConversionRules):
    @pytest.fixture
    def convert(self, kernels):
        def convert(x, words):
            y = np.zeros((len(x), 15), np.int32)
            kernels.get("convert", software=False)(x, words, y)
            return y

        return convert
