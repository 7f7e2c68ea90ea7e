"""AIPW beside DoubleML with LightGBM, at 200,000 x 20."""

from benchmarks.designs import as_data, speed_design
from elsewise.estimators import AIPW


def run(bench):
    frame = speed_design(200_000)
    seconds, estimate = bench.time(lambda: AIPW().fit(as_data(frame)).estimate())
    peer = bench.peer("doubleml_irm.py", frame) or {}
    bench.report("seconds, checks and balance included", seconds, peer.get("seconds"))
    bench.report("interval width", estimate.high - estimate.low, peer.get("width"))
    bench.report(f"value (truth {frame.effect.mean():.4f})", estimate.value, peer.get("value"))
