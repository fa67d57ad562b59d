import steelyard


def test_every_public_name_loads():
    assert all(getattr(steelyard, name).__doc__ for name in steelyard.__all__)
