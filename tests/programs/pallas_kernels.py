"""Pallas kernels that overrun an array. Usage: pallas_kernels.py store|loop"""

import sys

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton


def scatter(slots_ref, rows_ref, cache_ref):
    n = pl.program_id(0)
    first = cache_ref[0, :]
    cache_ref[slots_ref[n], :] = rows_ref[n, :] + first


def follow(links_ref, start_ref, out_ref):
    def step(state):
        return state[0] + 1, links_ref[state[1], 1]

    out_ref[0] = jax.lax.while_loop(lambda state: state[0] < start_ref[1], step, (0, start_ref[0]))[1]


def call(kernel, grid, shape, dtype, *arrays):
    result = jax.ShapeDtypeStruct(shape, dtype)
    return pl.pallas_call(kernel, result, grid=(grid,), compiler_params=triton.CompilerParams())(*arrays)


def store():
    for count in (8, 17):  # The kernel is lowered once for each.
        slots = jnp.arange(count)
        call(scatter, count, (16, 64), jnp.float32, slots, jnp.ones((count, 64))).block_until_ready()


def loop():
    links = jnp.stack([jnp.zeros(32, jnp.int32), jnp.arange(1, 33)], axis=1)
    call(follow, 1, (1,), jnp.int32, links, jnp.array([3, 40])).block_until_ready()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
