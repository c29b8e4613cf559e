import copy
import pickle
import sys

import numpy as np
import pytest
import yaml

import refquant as rq
from refquant import QuantDescriptor, quantizers
from tests.helpers import assert_same_bits
from tests.observers.support import floats

EXAMPLES = [
    QuantDescriptor(),
    QuantDescriptor(4, 'a: "1e5" #\n\\ é', axis=0, calib_method="histogram", narrow_range=True),
    QuantDescriptor((4, 3), axis=(0, -1), amax=[[1e-5], [2.0**70]], scale_amax=1e-5),
    QuantDescriptor(name="null", amax=2, learn_amax=True, unsigned=True, fake_quant=False),
    QuantDescriptor(recipe="NVFP4"),
    QuantDescriptor(recipe=rq.get_recipe("nvfp4").replace(block=32)),
]


def test_defaults():
    descriptor = QuantDescriptor()
    assert descriptor.dict() == {"num_bits": 8, "name": None}
    assert (descriptor.fake_quant, descriptor.narrow_range, descriptor.calib_method) == (True, False, "max")
    assert descriptor.axis is descriptor.amax is descriptor.scale_amax is descriptor.recipe is None
    assert descriptor.learn_amax is descriptor.unsigned is False


def test_it_is_read_only():
    given = floats(1, 2)
    descriptor = QuantDescriptor(amax=given)
    given[0] = 9
    with pytest.raises(AttributeError):
        descriptor.axis = 1
    with pytest.raises(ValueError, match="read-only"):
        descriptor.amax[0] = 9
    assert_same_bits(descriptor.amax, floats(1, 2))


@pytest.mark.parametrize("amax", [3, 3.0, np.float32(3), np.array(3.0)])
def test_amax_is_stored_as_float32(amax):
    assert_same_bits(QuantDescriptor(amax=amax).amax, np.float32(3))


def test_b5_dict_is_complete_and_equality_compares_arrays():
    assert QuantDescriptor(calib_method="histogram", narrow_range=True, axis=0).dict() == {
        "num_bits": 8,
        "name": None,
        "axis": 0,
        "calib_method": "histogram",
        "narrow_range": True,
    }
    assert QuantDescriptor(amax=[1.0, 2.0]) == QuantDescriptor(amax=floats(1, 2))
    assert QuantDescriptor(amax=[1.0, 2.0]) != QuantDescriptor(amax=[1.0, 3.0])
    assert len(set(EXAMPLES + copy.deepcopy(EXAMPLES))) == len(EXAMPLES)


@pytest.mark.parametrize("descriptor", EXAMPLES)
def test_b5_round_trips(descriptor, monkeypatch):
    text = descriptor.to_yaml()
    assert QuantDescriptor.from_yaml(yaml.safe_dump(yaml.safe_load(text))) == descriptor
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert QuantDescriptor.from_yaml(text) == QuantDescriptor(**descriptor.dict()) == descriptor
    assert pickle.loads(pickle.dumps(descriptor)) == descriptor


def test_other_yaml_needs_pyyaml(monkeypatch):
    text = "axis:\n- 0\nname: null\nnum_bits: 4\n"
    assert QuantDescriptor.from_yaml(text) == QuantDescriptor(4, axis=(0,))
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(rq.RefquantError, match="PyYAML"):
        QuantDescriptor.from_yaml(text)


@pytest.mark.parametrize(
    "text, message",
    [
        ("version: 2", "version 2"),
        ("- 1", "map names"),
        ("", "map names"),
        ("a: [", "not valid"),
        ("self: 1", "self"),
    ],
)
def test_bad_yaml(text, message):
    with pytest.raises(rq.RefquantError, match=message):
        QuantDescriptor.from_yaml(text)


def test_presets():
    assert QuantDescriptor(unsigned=True) == quantizers.QUANT_DESC_UNSIGNED_8BIT_PER_TENSOR
    assert quantizers.QUANT_DESC_8BIT_CONV2D_WEIGHT_PER_CHANNEL.axis == 0
    assert quantizers.QUANT_DESC_8BIT_CONVTRANSPOSE2D_WEIGHT_PER_CHANNEL.axis == 1


@pytest.mark.parametrize(
    "settings, kind, message",
    [
        ({"num_bits": -1}, ValueError, "at least 1"),
        ({"num_bits": [4, 3]}, TypeError, "the tuple"),
        ({"num_bits": (5, 2)}, TypeError, "the tuple"),
        ({"num_bits": 8.0}, TypeError, "integer"),
        ({"name": 3}, TypeError, "name"),
        ({"bits": 8}, TypeError, "unknown keyword 'bits'"),
        ({"learn_amax": True, "axis": 0}, TypeError, "axis must be None"),
        ({"calib_method": "entropy"}, ValueError, "unknown calib_method"),
        ({"amax": -1.0}, ValueError, "negative"),
        ({"amax": 1e39}, ValueError, "finite"),
        ({"amax": "1"}, TypeError, "number"),
        ({"scale_amax": -1}, ValueError, "scale_amax"),
        ({"fake_quant": "False"}, TypeError, "true or false"),
        ({"recipe": "nvfp4", "axis": 0}, ValueError, "axis=0 has no use"),
        ({"recipe": "nvfp4", "num_bits": 4}, ValueError, "num_bits=4 has no use"),
        ({"recipe": "mxfp4", "amax": 1.0}, ValueError, "amax=1.0 has no use"),
    ],
)
def test_bad_arguments(settings, kind, message):
    with pytest.raises(kind, match=message) as caught:
        QuantDescriptor(**settings)
    assert isinstance(caught.value, rq.RefquantError)
