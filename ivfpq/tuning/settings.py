"""The cheapest `nprobe` and `refine_factor` that reach a recall.

A true neighbour is found if its list is probed and its code ranks among the candidates. One look
at both ranks predicts the recall of every setting; real searches then settle the best of them.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ivfpq.backends.types import MAX_SELECT, Costs, HostArray
from ivfpq.search import plans
from ivfpq.search.exact import hits
from ivfpq.search.searching import Settings, search_rows
from ivfpq.storage import rows
from ivfpq.storage.state import State
from ivfpq.tuning.truth import Truth, without_own

_Z = 2.0  # standard errors of margin
_CERTAIN = 0.999  # no sample can assure more
_STEP = 1.12  # between the settings tried
_BATCH = 10_000  # queries in the batch whose time is minimised
_NEAR_BEST = 0.005  # the recall given up for speed when the target is out of reach


@dataclass(frozen=True)
class TuneReport:
    """What `Index.tune` measured and set."""

    recall: float  # at the settings below, on the queries it used
    reached: bool  # whether that is above the target by a margin for sampling error
    advice: str
    nprobe: int
    refine_factor: float
    probing_loss: float  # the share of true neighbours in lists that are not probed
    compression_loss: float  # the share probed, but ranked too low by their codes

    def __str__(self) -> str:
        return self.advice


class Ranks(NamedTuple):
    """Of each true neighbour, [nq, k], from 0: its list's among lists, its code's among codes."""

    probe: HostArray
    code: HostArray


def assured(shares: HostArray) -> float:
    """The mean recall of these queries, less a margin for their being a sample.

    A few queries can all agree by luck, so their variance is never taken at its word.
    """
    variance = shares.var() + 0.1 / len(shares)
    return float(shares.mean() - _Z * math.sqrt(variance / len(shares)))


def ladder(low: int, high: int) -> list[int]:
    count = math.ceil(math.log(high / low) / math.log(_STEP)) + 1
    return sorted({round(value) for value in np.geomspace(low, high, count)})


def positions(ids: HostArray, wanted: HostArray, absent: int) -> HostArray:
    """Where each of a row of `wanted` stands in that row of `ids`."""
    found = np.full(wanted.shape, absent)
    for j in range(wanted.shape[1]):
        same = ids == wanted[:, j : j + 1]
        found[:, j] = np.where(same.any(axis=1), same.argmax(axis=1), absent)
    return found


def cheapest(
    ranks: Ranks, target: float, work: plans.Workload, costs: Costs, margin: bool = True
) -> tuple[float, int, int] | None:
    """The predicted time, nprobe and candidates; `work.candidates` is the most to consider."""
    probes, options = ladder(1, work.nlist), []
    estimate = assured if margin else np.mean
    for candidates in reversed(ladder(ranks.code.shape[1], work.candidates)):
        kept = ranks.code < candidates
        while probes and estimate(((ranks.probe < probes[0]) & kept).mean(axis=1)) < target:
            del probes[0]  # fewer candidates never need fewer lists
        if probes:
            job = work._replace(nprobe=probes[0], candidates=candidates)
            time = plans.nanoseconds(plans.fastest(job, costs), job, costs)
            options.append((time, probes[0], candidates))
    return min(options, default=None)


def tune(state: State, truth: Truth, wanted: float, k: int) -> TuneReport:
    target = min(wanted, _CERTAIN)
    true_ids, refined = truth.ids[:, :k], state.options.refine is not None

    def shares(nprobe: int, candidates: int) -> HostArray:
        # One more of each, so that the query itself takes no neighbour's place.
        found = search_rows(
            state, truth.queries, Settings(k + 1, nprobe, (candidates + 1) / (k + 1))
        )
        return hits(without_own(found.ids, truth.own), true_ids) / k

    most = min(max(MAX_SELECT // 4, 16 * k), max(state.size, k)) if refined else k
    ranks = _ranks(state, truth, true_ids, target, most)
    size = state.tables[0].columns["refine"].slot_bytes if refined else 0
    shape = (state.options.dim, state.quantizer.code_bytes, state.nlist, state.size)
    work = plans.Workload(_BATCH, *shape, 1, most, size)
    best = cheapest(ranks, target, work, state.costs)
    limit = min(16 * most, max(state.size, k)) if refined else k
    nprobe, candidates = best[1:] if best else (int(ranks.probe.max()) + 1, most)
    found, growth = shares(nprobe, candidates), _STEP
    while assured(found) < target and (nprobe < state.nlist or candidates < limit):
        nprobe = min(state.nlist, math.ceil(nprobe * growth))
        candidates = min(limit, math.ceil(candidates * growth))
        found, growth = shares(nprobe, candidates), growth**2
    reached = assured(found) >= target
    # Where only the margin is missing, the queries are too few to justify anything cheaper.
    enough = target if found.mean() >= target else assured(found) - _NEAR_BEST
    for shrink in (_STEP,) if best and reached else (4, 2, _STEP**2):
        for trims_candidates in (False,) if best and reached else (False, True):
            while True:
                trial = (max(1, int(nprobe / shrink)), candidates)
                trial = (nprobe, max(k, int(candidates / shrink))) if trims_candidates else trial
                if trial == (nprobe, candidates) or assured(fewer := shares(*trial)) < enough:
                    break
                (nprobe, candidates), found = trial, fewer
    recall, probing = float(found.mean()), float((ranks.probe >= nprobe).mean())
    report = TuneReport(
        recall, reached, "", nprobe, candidates / k, probing, max(0.0, 1 - recall - probing)
    )
    return replace(report, advice=_advice(state, report, wanted, k))


def _ranks(state: State, truth: Truth, true_ids: HostArray, target: float, most: int) -> Ranks:
    labels = rows.labels(rows.locate(state, true_ids.ravel()), true_ids.size)
    probe = probe_ranks(state, truth.queries, labels.reshape(true_ids.shape))
    wide = int(np.quantile(probe, 1 - (1 - target) / 8, method="higher")) + 1
    codes_only = state.unrefined()
    ids = search_rows(codes_only, truth.queries, Settings(most + 1, wide, 1.0)).ids
    return Ranks(probe, positions(without_own(ids, truth.own), true_ids, most))


def probe_ranks(state: State, queries: HostArray, labels: HostArray) -> HostArray:
    reach = min(state.nlist, MAX_SELECT)
    return positions(state.engine.probe(queries, reach), labels, state.nlist - 1)


def _advice(state: State, report: TuneReport, target: float, k: int) -> str:
    options = state.options
    summary = (
        f"Recall@{k} is {report.recall:.3f} at nprobe {report.nprobe}"
        + (f" and refine_factor {report.refine_factor:g}" if options.refine else "")
        + f": {report.probing_loss:.3f} is lost to probing and "
        f"{report.compression_loss:.3f} to compression."
    )
    if report.reached:
        return summary
    if report.recall >= target:
        return f"{summary} That is within sampling error of {target}; give more queries."
    fixes = [f"a larger m than {options.m}"] if options.m != options.dim else []
    finer = {None: "int8", "int8": "float16", "float16": "float32"}
    fixes += [f"refine={finer[options.refine]!r}"] if options.refine in finer else []
    return (
        f"{summary} Compression is the limit: no nprobe reaches {target}. "
        f"Rebuild with {' or '.join(fixes) or 'more distinct vectors'}."
    )
