"""Differential equations, Gaussian processes and Bayesian inference."""

from typing import Any

import numpy as np
import tensorflow as tf


def _diffusion(iterations: int) -> Any:
    import deepxde as dde

    def equation(x: Any, y: Any) -> Any:
        return dde.grad.jacobian(y, x, i=0, j=1) - 0.3 * dde.grad.hessian(y, x, i=0, j=0)

    dde.config.set_random_seed(0)
    domain = dde.geometry.GeometryXTime(dde.geometry.Interval(0, 1), dde.geometry.TimeDomain(0, 1))
    conditions = [
        dde.icbc.DirichletBC(domain, lambda x: 0, lambda x, is_on: is_on),
        dde.icbc.IC(domain, lambda x: np.sin(np.pi * x[:, :1]), lambda x, is_on: is_on),
    ]
    data = dde.data.TimePDE(domain, equation, conditions, 1000, 80, 160)
    model = dde.Model(data, dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal"))
    model.compile("adam", lr=1e-4)
    return np.sum(model.train(iterations=iterations)[0].loss_train, 1)


def diffusion() -> Any:
    return _diffusion(4000)


def diffusion_v1() -> Any:
    return _diffusion(4000)


def _curve(count: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (count, 2))
    return x, np.sin(6 * x[:, :1]) * np.cos(3 * x[:, 1:]) + rng.normal(0, 0.2, (count, 1))


def gaussian_process() -> Any:
    import gpflow

    model = gpflow.models.GPR(_curve(1500), gpflow.kernels.Matern52(lengthscales=[1.0, 1.0]))
    gpflow.optimizers.Scipy().minimize(model.training_loss, model.trainable_variables)
    return model.kernel.lengthscales.numpy()


def sparse_gaussian_process() -> Any:
    import gpflow

    x, y = _curve(10_000)
    parts = gpflow.kernels.SquaredExponential(lengthscales=0.3), gpflow.likelihoods.Gaussian()
    model = gpflow.models.SVGP(*parts, x[:50], num_data=len(x))
    batches = tf.data.Dataset.from_tensor_slices((x, y)).repeat().batch(100)
    loss, optimizer = model.training_loss_closure(iter(batches)), tf.keras.optimizers.Adam()
    step = tf.function(lambda: optimizer.minimize(loss, model.trainable_variables))
    for _ in range(5000):
        step()
    return model.elbo((x, y))


def _regression() -> tuple[Any, Any]:
    """TensorFlow Probability, and the log density of a logistic regression's weights."""
    import tensorflow_probability as tfp

    rng, kinds = np.random.default_rng(0), tfp.distributions
    x = rng.normal(size=(500, 8))
    y = (x.sum(1) + rng.logistic(size=500) > 0).astype(float)

    def log_density(weights: Any) -> Any:
        prior = tf.reduce_sum(kinds.Normal(np.float64(0), 1).log_prob(weights), -1)
        return prior + tf.reduce_sum(kinds.Bernoulli(tf.tensordot(weights, x.T, 1)).log_prob(y), -1)

    return tfp, log_density


def _chain(draws: int) -> Any:
    tfp, log_density = _regression()
    kernel = tfp.mcmc.HamiltonianMonteCarlo(log_density, 0.03, num_leapfrog_steps=5)
    start = np.ones((4, 8))
    return lambda: tfp.mcmc.sample_chain(draws, start, kernel=kernel, trace_fn=None, seed=(1, 2))


def eager_monte_carlo() -> Any:
    return np.mean(_chain(200)(), (0, 1))


def monte_carlo() -> Any:
    return np.mean(tf.function(_chain(8000), autograph=False)(), (0, 1))


def variational_inference() -> Any:
    tfp, log_density = _regression()
    tf.random.set_seed(0)
    scale = tfp.util.TransformedVariable(np.ones(8), tfp.bijectors.Softplus())
    posterior = tfp.distributions.MultivariateNormalDiag(tf.Variable(np.zeros(8)), scale)
    optimizer = tf.keras.optimizers.Adam(0.01)
    tfp.vi.fit_surrogate_posterior(log_density, posterior, optimizer, 8000, sample_size=16, seed=1)
    return posterior.mean()
