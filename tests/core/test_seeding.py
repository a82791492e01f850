from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Beta, Binomial, Gamma
from torch.utils.checkpoint import checkpoint

from udctoolbox import InputError
from udctoolbox.core.seeding import derive_seed, seeded


def every_kind_of_draw():
    half, cube = torch.full((40,), 0.5), torch.linspace(0, 1, 64).view(1, 2, 4, 8)
    fills = ("bernoulli_", "cauchy_", "exponential_", "log_normal_", "normal_", "random_", "uniform_")
    return [
        *(torch.rand(9), torch.randn(40), torch.randint(9, (9,)), torch.randperm(9), torch.normal(0.0, 1.0, (9,))),
        *(
            torch.rand_like(half),
            torch.randn_like(half),
            torch.randint_like(half, 9),
            torch.randn(9, out=torch.empty(9)),
        ),
        *(torch.normal(half, half), torch.normal(half, 1.0), torch.poisson(9 * half), torch.multinomial(half, 9)),
        *(torch.bernoulli(half), torch.bernoulli(half, 0.3), half.clone().geometric_(0.3)),
        *(getattr(half.clone(), fill)() for fill in fills),
        *(Gamma(half, half).sample(), Beta(half, half).sample(), Binomial(9, half).sample()),
        *(F.dropout(half), F.dropout2d(cube), F.rrelu(-half, training=True), F.gumbel_softmax(half)),
        *(torch.native_dropout(half, 0.5, True)[0], F.scaled_dot_product_attention(cube, cube, cube, dropout_p=0.5)),
        *(torch.nn.Conv2d(2, 2, 3).weight.detach(), torch.nn.init.trunc_normal_(half.clone())),
    ]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_draws_are_those_of_the_global_generator_with_that_seed_yet_leave_it_alone(mode):
    before = torch.get_rng_state()
    with mode(), seeded("key", 3):
        drawn = every_kind_of_draw()
        assert torch.equal(before, torch.get_rng_state())
    torch.manual_seed(derive_seed("key", 3))
    assert [torch.equal(*pair) for pair in zip(drawn, every_kind_of_draw(), strict=True)] == [True] * len(drawn)


def test_threads_and_nested_blocks_have_streams_of_their_own():
    def draw(interrupted):
        with seeded("outer"):
            first = [torch.rand(()).item() for _ in range(200)]
            if interrupted:
                with seeded("inner"):
                    torch.rand(3)
                torch.rand(3, generator=torch.Generator())
            return [*first, torch.rand(()).item()]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, [True] * 4)) == [draw(False)] * 4


def test_a_compiled_function_follows_the_seed():
    noisy = torch.compile(lambda image: image + torch.randn_like(image), backend="aot_eager")
    results = []
    for key in (1, 2, 1):
        with seeded(key):
            results.append(noisy(torch.zeros(4)).tolist())
    assert results[0] == results[2] != results[1]


def test_a_recomputed_dropout_is_refused_since_its_gradient_would_be_wrong():
    with seeded("step"), pytest.raises(InputError, match="checkpointing"):
        checkpoint(F.dropout, torch.ones(4, requires_grad=True), use_reentrant=True).sum().backward()


def test_higher_order_operators_run():
    with seeded("step"):
        one = torch.ones(1)
        assert torch.ops.higher_order.cond(one > 0, lambda x: x + 1, lambda x: x - 1, (one,)) == 2
