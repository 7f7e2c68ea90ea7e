import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from elsewise.engines.nn.graphs import Edges, FixedEdges, HypergraphConvolution, Memberships, gcn_matrix

N = 30
RNG = np.random.default_rng(0)
# Directed and weighted, with a hub that fills several bundles and a node that hears nothing.
DENSE = RNG.random((N, N)) * (RNG.random((N, N)) < np.append([0, 1], np.full(N - 2, 0.2))[:, None]) * (1 - np.eye(N))
STATES = RNG.normal(size=(N, 3)).astype(np.float32)


def test_bundled_products_and_their_gradients_match_dense_ones():
    matrix = sparse.csr_array(DENSE)
    second_of_two = jax.tree.map(lambda part: part[1], FixedEdges.stacked([matrix.T.tocsr(), matrix]))

    @jax.jit
    def both_ways(edges):
        sent, pull = jax.vjp(lambda states: edges.send(states, N), STATES)
        return sent, pull(STATES)[0]

    for edges in (FixedEdges.of(matrix), second_of_two, Edges.of(matrix)):
        np.testing.assert_allclose(both_ways(edges), [DENSE @ STATES, DENSE.T @ STATES], atol=1e-5)


def test_gcn_normalisation_is_differentiable_in_the_weights():
    matrix = sparse.csr_array(DENSE)
    edges = Edges.of(matrix)

    def dense(adjacency):
        scale = (1 + adjacency.sum(axis=1)) ** -0.5
        return scale[:, None] * (adjacency + jnp.eye(N)) * scale @ STATES

    np.testing.assert_allclose(gcn_matrix(matrix) @ STATES, jax.jit(dense)(DENSE), atol=1e-5)
    found = jax.jit(jax.grad(lambda w: jnp.sum(edges._replace(weights=w).normalised(N).send(STATES, N) ** 2)))
    expected = jax.jit(jax.grad(lambda adjacency: jnp.sum(dense(adjacency) ** 2)))(DENSE)
    np.testing.assert_allclose(np.array(found(edges.weights))[: matrix.nnz], np.array(expected)[DENSE > 0], atol=1e-4)


@pytest.mark.parametrize("published", [False, True])
def test_hypergraph_convolution_matches_its_formula(published):
    member = (DENSE[:, :12] > 0).astype(float)
    layer = HypergraphConvolution(3, 4, np.random.default_rng(1), attention=True, published=published)
    found = jax.jit(lambda *given: layer(*given))(STATES, STATES, Memberships.of(sparse.csr_array(member)))

    def leaky(values, slope=0.01):
        return np.where(values > 0, values, slope * values)

    sizes, sent, (own, shared) = member.sum(axis=0), STATES @ layer.mix.weight, (STATES @ layer.scores).T
    odds = member * np.exp(leaky(own[:, None] + shared @ member / sizes, 0.2))
    heed = odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-9)
    others = ((member.T @ sent)[None] - sent[:, None]) / (sizes - 1)[:, None]
    if published:
        expected = leaky(heed / sizes @ heed.T @ sent)
    else:
        expected = np.einsum("ie,iek->ik", heed, leaky(others + np.log(sizes - 1)[:, None] * layer.by_size))
    np.testing.assert_allclose(found, expected, atol=1e-5)
