import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from tests.helpers import BF16, assert_same_bits, f32
from tests.observers.support import assert_same_state, floats, normal, through_savez

EPS = np.float32(2**-23)


def observed(*batches, kind=rq.MinMaxObserver, **settings):
    observer = kind(**settings)
    for batch in batches:
        observer(batch)
    return observer


def per_row(*batches, **settings):
    return observed(*batches, qscheme="per_channel_symmetric", ch_axis=0, **settings)


@pytest.mark.parametrize(
    "settings, low, high, middle",
    [
        ({}, -127, 127, 0),
        ({"dtype": "XP[4,0](C_N)"}, -8, 7, 0),
        ({"dtype": "XP[24,+0](CSS)"}, -(2**23) + 1, 2**23 - 1, 0),
        ({"dtype": "torch.qint8"}, -128, 127, 0),
        ({"dtype": np.int8}, -128, 127, 0),
        ({"dtype": np.dtype("uint16")}, 0, 65535, 32768),
        ({"dtype": "qint32"}, -(2**31), 2**31 - 1, 0),
        ({"dtype": "quint8"}, 0, 255, 128),
        ({"dtype": "quint4x2"}, 0, 15, 8),
        ({"dtype": "int4"}, -8, 7, 0),
        ({"dtype": rq.get_format("int8")}, -128, 127, 0),
        ({"dtype": "qint8", "reduce_range": True}, -64, 63, 0),
        ({"dtype": "int16", "reduce_range": True}, -32768, 32767, 0),
        ({"dtype": "quint8", "quant_min": 0, "quant_max": 15}, 0, 15, 7),
        ({"dtype": "qint8", "quant_min": -7, "quant_max": 7, "reduce_range": True}, -4, 3, 0),
    ],
)
def test_ranges(settings, low, high, middle):
    """§5.4."""
    observer = observed(floats(-3, 1), qscheme="per_tensor_symmetric", eps=0, **settings)
    assert (observer.quant_min, observer.quant_max) == (low, high)
    scale, zero_point = observer.calculate_qparams()
    assert_same_bits(scale, floats(3) / np.float32((high - low) / 2))
    assert_same_bits(zero_point, np.array([middle], np.int64))


def test_the_affine_example_of_the_spec():
    """§5.5."""
    scale, zero_point = observed(floats(-1, 3), dtype="quint8").calculate_qparams()
    assert_same_bits(scale, f32(0x3C808081))
    assert_same_bits(zero_point, np.array([64], np.int32))


def test_a_32_bit_zero_point_does_not_wrap():
    assert observed(floats(-1000), dtype="qint32").calculate_qparams()[1].tolist() == [2**31 - 1]


@pytest.mark.parametrize("qscheme", ["per_tensor_affine", "per_channel_affine_float_qparams"])
@pytest.mark.parametrize(
    "dtype, q", [("e4m3", 448), ("E2M1", 6), (ml_dtypes.float8_e5m2, 57344), ("int8_q6", 127 / 64)]
)
def test_a1_float_formats_get_scales(dtype, q, qscheme):
    scale, zero_point = observed(floats([-5], [3]), dtype=dtype, qscheme=qscheme).calculate_qparams()
    assert_same_bits(scale, floats(5) / np.float32(q))
    assert zero_point.tolist() == [0]


@pytest.mark.parametrize("dtype", ["FP[1|4|3,7](_N)", "XP[8,4](CSN)", "XP[8,0](_SN)", "BFP[8|8]{64}(SN)"])
def test_a1_a_shorthand_without_a_range_is_refused_at_once(dtype):
    with pytest.raises(rq.RefquantError, match=r"e4m3|no integer range"):
        rq.MinMaxObserver(dtype)


def test_a2_a_per_channel_reset_gives_the_defaults():
    observer = per_row(normal(0, 3, 4))
    observer.reset_min_max_vals()
    assert_same_bits(observer.min_val, floats(np.inf, np.inf, np.inf))
    with pytest.warns(UserWarning, match="nothing has been observed"):
        scale, zero_point = observer.calculate_qparams()
    assert (scale.tolist(), zero_point.tolist()) == ([1], [0])
    observer(floats([1, 2], [3, 4]))
    assert observer.max_val.tolist() == [2, 4]


def test_a3_per_channel_state_loads_into_a_fresh_observer():
    fresh = per_row()
    fresh.load_state_dict(through_savez(per_row(floats([1, -254], [0, 127]), eps=0.25).state_dict()))
    assert fresh.calculate_qparams()[0].tolist() == [2, 1]
    assert_same_state(
        fresh.state_dict(), {"eps": floats(0.25), "min_val": floats(-254, 0), "max_val": floats(1, 127)}
    )


def test_a4_each_element_of_a_vector_is_a_channel():
    assert per_row(floats(127, -254, 0)).calculate_qparams()[0].tolist() == [1, 2, EPS]


def test_all_zero_and_empty_batches():
    scale, zero_point = observed(np.zeros((0, 3)), np.zeros(4), []).calculate_qparams()
    assert (scale.tolist(), zero_point.tolist()) == ([EPS], [-127])
    assert per_row(floats([1]), np.zeros((5, 0))).max_val.tolist() == [1]


@pytest.mark.parametrize("dtype", [np.float16, BF16, ">f4", np.float64])
def test_the_state_is_float32_for_any_input(dtype):
    observer = observed(np.array([-1.5, 2]).astype(dtype))
    assert_same_bits(observer.min_val, np.float32(-1.5))
    assert_same_bits(observer.max_val, np.float32(2))


def test_the_sign_of_zero_does_not_depend_on_order():
    """§5.1."""
    for batches in ([floats(0.0), floats(-0.0)], [floats(-0.0), floats(0.0)]):
        observer = observed(*batches)
        assert_same_bits([observer.min_val, observer.max_val], floats(-0.0, 0.0))


@pytest.mark.parametrize("kind", [rq.MinMaxObserver, rq.MovingAverageMinMaxObserver])
def test_nan_sticks_in_its_channel_with_a_warning(kind):
    with pytest.warns(UserWarning, match="NaN") as caught:
        batches = floats([-np.nan, 0]), floats([1, 0])
        observer = observed(*batches, kind=kind, qscheme="per_channel_affine")
    assert [warning.filename for warning in caught] == [__file__]
    scale, zero_point = observer.calculate_qparams()
    assert_same_bits(scale, floats(np.nan, EPS))
    assert zero_point.tolist() == [0, -127]


def test_infinity_gives_an_infinite_scale():
    scale, zero_point = observed(floats(-np.inf, 1)).calculate_qparams()
    assert (scale.tolist(), zero_point.tolist()) == ([np.inf], [0])
    with pytest.warns(UserWarning, match="infinity") as caught:
        observed(floats(np.inf), floats(1), kind=rq.MovingAverageMinMaxObserver)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("channels", [1, 4])
def test_a_changed_channel_count_changes_nothing(channels):
    observer = per_row(normal(0, 3, 2))
    before = observer.state_dict()
    with pytest.raises(rq.RefquantError, match=f"{channels} channels on axis 0, but 3"):
        observer(normal(1, channels, 2) * 100)
    assert_same_state(observer.state_dict(), before)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"eps": None}, "lacks eps"),
        ({"histogram": floats(1)}, "unexpected keys"),
        ({"version": 2}, "version 2"),
        ({"eps": floats(-1)}, "eps must be"),
        ({"eps": floats(1, 2)}, "shape"),
        ({"min_val": floats(0)}, "shape"),
        ({"min_val": floats(9, 9)}, "above its max_val"),
        ({"min_val": np.array(["a", "b"])}, "must hold numbers"),
        ({"min_val": np.float32(0), "max_val": np.float32(1)}, "does not fit per_channel"),
        ({"min_val": floats(0, 0, 0), "max_val": floats(1, 1, 1)}, "3 channels"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    observer = per_row(floats([1], [2]))
    before = observer.state_dict()
    state = {"eps": floats(0.5), "min_val": floats(-1, -1), "max_val": floats(5, 5)} | change
    with pytest.raises(rq.RefquantError, match=message):
        observer.load_state_dict({key: value for key, value in state.items() if value is not None})
    assert_same_state(observer.state_dict(), before)


def test_a_pickled_entry_and_a_path_are_refused():
    state = through_savez(rq.MinMaxObserver().state_dict() | {"eps": np.array([None])})
    with pytest.raises(rq.RefquantError, match="cannot read 'eps'"):
        rq.MinMaxObserver().load_state_dict(state)
    with pytest.raises(rq.RefquantError, match="a state is a mapping"):
        rq.MinMaxObserver().load_state_dict("state.npz")


@pytest.mark.parametrize("empty", [per_row().state_dict(), {"eps": [0.5], "min_val": [], "max_val": []}])
def test_an_empty_state_loads(empty):
    observer = per_row(floats([1], [2]))
    observer.load_state_dict(empty)
    observer(floats([7]))
    assert observer.min_val.tolist() == [7]


def test_the_range_can_be_assigned():
    observer = rq.MinMaxObserver(qscheme="per_tensor_symmetric")
    observer.min_val, observer.max_val = -254, 3.0
    observer(floats(9))
    assert (observer.max_val, observer.calculate_qparams()[0].tolist()) == (9, [2])
    with pytest.raises(rq.RefquantError, match="min_val must be"):
        observer.min_val = []


def test_states_share_no_memory():
    first, second = per_row(floats([1], [2])), per_row()
    state = first.state_dict()
    second.load_state_dict(state)
    state["max_val"][:] = 99
    assert first.max_val.tolist() == second.max_val.tolist() == [1, 2]


def test_merge_equals_observing_everything():
    batches = [normal(seed, 5, 6) for seed in range(4)]
    merged = per_row().merge(per_row(*batches[2:])).merge(per_row()).merge(per_row(*batches[:2]))
    assert_same_bits(merged.min_val, np.hstack(batches).min(1))
    assert_same_bits(merged.max_val, np.hstack(batches).max(1))
    for other in (per_row(normal(0, 4, 1)), rq.MinMaxObserver(), rq.MovingAverageMinMaxObserver()):
        with pytest.raises(rq.RefquantError):
            merged.merge(other)
    assert not hasattr(rq.MovingAverageMinMaxObserver(), "merge")


def test_moving_average():
    """§5.6."""
    observer = rq.MovingAverageMinMaxObserver(0.25)
    for batch in (floats(-4, 8), floats(), floats(0, 16)):
        observer(batch)
    assert (observer.min_val, observer.max_val) == (-3, 10)


def test_factories():
    calls = []

    def next_eps():
        calls.append(None)
        return len(calls)

    factory = rq.MinMaxObserver.with_args(dtype="qint8", eps=7).with_callable_args(eps=next_eps)
    first, second = factory(), factory()
    assert first is not second and (first.eps[0], second.eps[0], first.quant_min) == (1, 2, -128)
    assert factory(eps=9).eps[0] == 9 and factory.with_args(eps=5)().eps[0] == 5 and len(calls) == 2
    assert (
        rq.MovingAverageMinMaxObserver.with_callable_args(averaging_constant=lambda: 1)().averaging_constant
        == 1
    )
    with pytest.raises(rq.RefquantError, match="callable"):
        factory.with_callable_args(eps=3)


def test_repr_copy_and_pickle():
    observer = observed(floats(-1, 2.5), dtype="e4m3")
    assert repr(observer) == (
        "MinMaxObserver(dtype='e4m3', qscheme='per_tensor_affine', quant_min=-448.0, quant_max=448.0, "
        "min_val=-1., max_val=2.5)"
    )
    assert repr(pickle.loads(pickle.dumps(observer))) == repr(copy.deepcopy(observer)) == repr(observer)
    assert len(repr(per_row(normal(0, 5000, 1)))) < 400


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"dtype": "qint9"}, "qint8"),
        ({"dtype": 8}, "dtype must be"),
        ({"dtype": "XP[25,0](CSN)"}, "at most 24"),
        ({"dtype": "XP[1,0](CSN)"}, "only the code 0"),
        ({"dtype": "XP[8,0](CSX)"}, "not fixed point"),
        ({"dtype": "e4m3", "reduce_range": True}, "integer dtype"),
        ({"qscheme": "symmetric"}, "unknown qscheme"),
        ({"quant_min": 0}, "both"),
        ({"quant_min": 1, "quant_max": 5}, "quant_min must be at most 0"),
        ({"quant_min": 0, "quant_max": 0}, "only one code"),
        ({"dtype": "quint8", "qscheme": "per_tensor_symmetric", "reduce_range": True}, "no zero point"),
        ({"eps": float("nan")}, "eps"),
        ({"ch_axis": 1.0}, "ch_axis"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(rq.RefquantError, match=message):
        rq.MinMaxObserver(**settings)


@pytest.mark.parametrize(
    "x, message", [(np.float32(1), "out of range"), (np.arange(3), "int64"), ("x", "must be")]
)
def test_bad_batches(x, message):
    with pytest.raises(rq.RefquantError, match=message):
        per_row(x)


@pytest.mark.parametrize("eps", [0.5, np.float32(0.5), floats(0.5)])
def test_an_assigned_eps_is_used_and_saved(eps):
    observer, fresh = observed(floats(0)), rq.MinMaxObserver()
    observer.eps = eps
    fresh.load_state_dict(through_savez(observer.state_dict()))
    assert_same_bits(fresh.calculate_qparams()[0], floats(0.5))
    with pytest.raises(rq.RefquantError, match="eps must be a number"):
        observer.eps = floats(1, 2)


def test_assigned_extremes_must_fit_each_other():
    observer = rq.MinMaxObserver(qscheme="per_channel_symmetric")
    observer.min_val = [-1.0, -254.0]
    for use in (observer.calculate_qparams, lambda: observer(floats([1, 2]))):
        with pytest.raises(rq.RefquantError, match=r"min_val has shape \(2,\), but max_val has \(\)"):
            use()
    observer.max_val = [-2.0, 0.0]
    with pytest.raises(rq.RefquantError, match=r"min_val -1\.0 is above its max_val -2\.0"):
        observer.calculate_qparams()
    observer.max_val = [127.0, 0.0]
    assert observer.calculate_qparams()[0].tolist() == [1, 2]
