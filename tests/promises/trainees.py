"""Fresh objects of each kind that has saved state, made as they were for the stored checkpoint.

Each takes the library, so that PyTorch's objects, made alike, could give the expected values.
"""


def layers(nn):
    return {
        "linear": nn.Linear(2, 3),
        "conv": nn.Conv2d(1, 2, (3, 1)),
        "transposed": nn.ConvTranspose1d(1, 2, 3),
        "embedding": nn.Embedding(3, 2),
        "attention": nn.MultiheadAttention(2, 1, add_bias_kv=True),
        "norms": nn.Sequential(
            nn.BatchNorm1d(2),
            nn.InstanceNorm1d(2, affine=True, track_running_stats=True),
            nn.GroupNorm(1, 2),
            nn.LayerNorm(2),
            nn.RMSNorm(2),
            nn.PReLU(2),
        ),
    }


SCHEDULES = {
    "ChainedScheduler": lambda s, o: s.ChainedScheduler([s.StepLR(o, 2), s.ExponentialLR(o, 0.5)]),
    "ConstantLR": lambda s, o: s.ConstantLR(o, 0.5, 5),
    "CosineAnnealingLR": lambda s, o: s.CosineAnnealingLR(o, 6),
    "CosineAnnealingWarmRestarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2),
    "ExponentialLR": lambda s, o: s.ExponentialLR(o, 0.5),
    "LambdaLR": lambda s, o: s.LambdaLR(o, lambda n: 1 / (n + 1)),
    "LinearLR": lambda s, o: s.LinearLR(o, 0.25, 1, 6),
    "MultiStepLR": lambda s, o: s.MultiStepLR(o, [2, 5], 0.5),
    "MultiplicativeLR": lambda s, o: s.MultiplicativeLR(o, lambda n: 1 / n),
    "OneCycleLR": lambda s, o: s.OneCycleLR(o, 1.0, 10),
    "PolynomialLR": lambda s, o: s.PolynomialLR(o, 8, 2),
    "ReduceLROnPlateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=3),
    "SequentialLR": lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1), s.ExponentialLR(o, 0.5)], [2]),
    "StepLR": lambda s, o: s.StepLR(o, 5, 0.5),
}


def descend(optimizer, weight, steps):
    """Down half the sum of squares."""
    for _ in range(steps):
        optimizer.zero_grad()
        (weight * weight / 2).sum().backward()
        optimizer.step()


def rates(schedule, optimizer, steps):
    """The rate after each step, of a loss that never improves."""
    found = []
    for _ in range(steps):
        optimizer.step()
        schedule.step(*[1.0] * (type(schedule).__name__ == "ReduceLROnPlateau"))
        found.append(optimizer.param_groups[0]["lr"])
    return found
