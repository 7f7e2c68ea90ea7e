"""Each part of CERL's updates, switched off alone."""

import pytest

import elsewise as ew
from benchmarks.designs import as_data
from benchmarks.suites.time_and_sources import domain
from elsewise.engines.nn.trainer import apply
from elsewise.estimators import CERL
from tests.designs import rmse

OLD, NEW = domain(0, 2000, -1.5), domain(1, 2000, 1.5)


def test_the_map_and_the_rehearsal_each_keep_the_old_domain():
    first, data = CERL(max_steps=600).fit(as_data(OLD)), as_data(NEW)

    def error(steps=400, **changes):
        return rmse(CERL(max_steps=steps, **changes).learn(data, first).effects(OLD).effect, OLD.effect)

    assert error() < 0.6 * min(error(transformation=0), error(rehearse=False))
    # These two show no gain here, but must reach the training.
    assert error(25) not in (error(25, distillation=0), error(25, balance=0))


def test_the_memory_is_herded_to_each_arms_mean():
    data = as_data(OLD)
    fit = CERL(max_steps=25).fit(data)
    points = apply(fit.network, "represent", fit.design.terms(data.sample.x))
    for arm in (0, 1):
        every, kept = points[data.sample.t == arm], fit.memory.points[fit.memory.arms == arm]
        assert rmse(kept.mean(axis=0), every.mean(axis=0)) < 0.2 * rmse(every, every.mean(axis=0)) / len(kept) ** 0.5


def test_the_first_batch_fixes_the_kind_of_outcome():
    (numbers, events), later = (as_data(OLD.assign(y=y)) for y in (10 + OLD.y, OLD.y > 0)), NEW.assign(y=NEW.y > 0)
    with pytest.raises(ew.DataError, match="yes or no in the earlier batches"):
        CERL(max_steps=25).fit(events).update(numbers)
    # Numbers that happen to be all 0 or 1 in one batch are still numbers.
    assert CERL(max_steps=25).fit(numbers).update(as_data(later)).outcomes(OLD).to_numpy().mean() > 1
