"""Half of each batch comes from a trained generator."""

simulate = dict(
    generator=dict(load=None, demo=dict(base="mpgnet_toled", steps=40)),
    ratio=0.5,
    pool=64,
    refresh=50,  # MPGNet takes up to a step's time for a frame
)
demo = dict(steps=300, simulate=dict(frame_size=(128, 128), pool=16, refresh=10))
