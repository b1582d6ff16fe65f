"""Racecheck never ends on a cluster's barrier that waits for warps which have left."""

import re

import pytest
import torch

from fairlap.jit.cache import build
from fairlap.jit.toolchain import cuda_compiler
from fairlap.measure.machine_code import listings_of
from fairlap.topk.native import native_library
from fairlap.topk.variant import Variant


@pytest.mark.slow
def test_in_a_cluster_only_the_barrier_before_warps_leave_has_no_count():
    library = native_library(Variant(key=torch.float32))
    listings = listings_of(build(library.source, cuda_compiler("sm_90"), library.defines))
    in_clusters = [sass for sass in listings.values() if "UCGABAR" in sass]
    assert in_clusters
    for sass in in_clusters:
        # ptxas gives each wait for the cluster a plain barrier too, for a launch without clusters.
        assert len(re.findall(r" BAR\.[^,;]*;", sass)) == 1 + sass.count("UCGABAR_WAIT")
