"""Faulty hand-written samplers and their correct twins, on five usual models and four hard to cross.

Each model is a class whose methods give the parameters of its full conditionals. The Gibbs sweep and the
claimed conditionals both read them, so a slip in the algebra reaches both, as it would in a user's hands.
With ``fault=None`` the class is the correct twin of all its faults. A fault that lies along a
direction in which its sampler hardly moves cannot be caught; it is listed as ``hidden``, and must not agree.
"""

import re
from functools import cache
from typing import ClassVar

import numpy as np
import pymc as pm
from scipy import special, stats

import bothways as bw


class Sampler:
    # By fault: the variable whose conditional is wrong, or None if the fault lies in the sweep.
    faults: ClassVar[dict[str, str | None]]
    hidden: ClassVar[tuple[str, ...]] = ()

    def __init__(self, fault=None):
        assert fault is None or fault in (*self.faults, *self.hidden)
        self.fault = fault

    def claim(self):
        model = self.model()
        data = {v.name: model.rvs_to_values[v].eval() for v in model.observed_RVs}
        laws = {name: lambda point, law=law: law(point, data) for name, law in self.laws().items()}
        return bw.Claim(model, conditionals=laws)

    def fit(self, data, rng, *, warm_up=50, draws=300):
        point, kept = self.start(data), []
        for _ in range(warm_up + draws):
            kept.append(point := self.step(point, data, rng))
        return {name: np.array([[row[name] for row in kept[warm_up:]]]) for name in point}


class Hierarchical(Sampler):
    """Six groups of three. The groups' variance has a Gibbs update, and the noise sd a Metropolis one."""

    faults: ClassVar = {
        "forgotten n in the group means' precision": "theta",
        "a variance for an sd": "mu",
        "n for n / 2 in a shape": "tau2",
        "stale group means": None,
        "no Jacobian for log sigma": None,
    }

    @staticmethod
    @cache
    def model():
        with pm.Model() as model:
            mu = pm.Normal("mu", 0, 2)
            tau2 = pm.InverseGamma("tau2", 3, 2)
            sigma = pm.HalfNormal("sigma", 2)
            theta = pm.Normal("theta", mu, pm.math.sqrt(tau2), shape=6)
            pm.Normal("y", theta, sigma, observed=np.random.default_rng(1).normal(1, 1.5, (3, 6)))
        return model

    def start(self, data):
        return {"mu": data["y"].mean(), "tau2": 1.0, "sigma": 1.0, "theta": data["y"].mean(axis=0)}

    def theta(self, p, data):
        n = 1 if self.fault == "forgotten n in the group means' precision" else 3
        precision = n / p["sigma"] ** 2 + 1 / p["tau2"]
        total = n / 3 * data["y"].sum(axis=0) / p["sigma"] ** 2 + p["mu"] / p["tau2"]
        return total / precision, precision**-0.5

    def mu(self, p):
        variance = 1 / (6 / p["tau2"] + 1 / 4)
        sd = variance if self.fault == "a variance for an sd" else variance**0.5
        return variance * p["theta"].sum() / p["tau2"], sd

    def tau2(self, p):
        gaps = p["theta"] - p["mu"]
        return 3 + (6 if self.fault == "n for n / 2 in a shape" else 3), 2 + gaps @ gaps / 2

    def laws(self):
        return {
            "theta": lambda p, data: stats.norm(*self.theta(p, data)),
            "mu": lambda p, data: stats.norm(*self.mu(p)),
            "tau2": lambda p, data: stats.invgamma(self.tau2(p)[0], scale=self.tau2(p)[1]),
        }

    def step(self, point, data, rng):
        p = dict(point)
        p["theta"] = rng.normal(*self.theta(p, data))
        p["mu"] = rng.normal(*self.mu(point if self.fault == "stale group means" else p))
        shape, scale = self.tau2(p)
        p["tau2"] = scale / rng.gamma(shape)
        old, jump = p["sigma"], 0.4 * rng.normal()
        new, squares = old * np.exp(jump), ((data["y"] - p["theta"]) ** 2).sum()
        gain = -18 * jump - squares / 2 * (new**-2 - old**-2) - (new**2 - old**2) / 8
        if np.log(rng.random()) < gain + jump * (self.fault != "no Jacobian for log sigma"):
            p["sigma"] = new
        return p


class Probit(Sampler):
    """Albert and Chib's sampler, with a latent normal variable whose sign is each observation."""

    faults: ClassVar = {
        "truncation ignored": "z",
        "truncation limits not standardised": "z",
        "prior precision left out": "beta",
        "Cholesky factor transposed": None,
    }
    X = np.column_stack([np.ones(10), np.linspace(0, 2, 10)])

    def __init__(self, fault=None):
        super().__init__(fault)
        self.cov = np.linalg.inv(self.X.T @ self.X + np.eye(2) * (fault != "prior precision left out"))
        self.root = np.linalg.cholesky(self.cov)

    @staticmethod
    @cache
    def model():
        with pm.Model() as model:
            beta = pm.Normal("beta", 0, 1, shape=2)
            z = pm.Normal("z", Probit.X @ beta, 1, shape=10)
            pm.Bernoulli("y", pm.math.switch(z > 0, 1.0, 0.0), observed=[0, 0, 1, 0, 1, 0, 1, 1, 1, 1])
        return model

    def start(self, data):
        return {"beta": np.zeros(2), "z": data["y"] - 0.5}

    def z(self, p):
        """The mean, and the standardised limit."""
        mean = self.X @ p["beta"]
        return mean, 0 * mean if self.fault == "truncation limits not standardised" else -mean

    def z_law(self, p, data):
        mean, limit = self.z(p)
        if self.fault == "truncation ignored":
            return stats.norm(mean, 1)
        return stats.truncnorm(np.where(data["y"], limit, -np.inf), np.where(data["y"], np.inf, limit), mean)

    def laws(self):
        return {
            "z": self.z_law,
            "beta": lambda p, data: stats.multivariate_normal(self.cov @ self.X.T @ p["z"], self.cov),
        }

    def step(self, point, data, rng):
        (mean, limit), side = self.z(point), 2 * data["y"] - 1
        mass = 1 if self.fault == "truncation ignored" else special.ndtr(-side * limit)
        z = mean - side * special.ndtri(mass * rng.random(10))
        root = self.root.T if self.fault == "Cholesky factor transposed" else self.root
        return {"z": z, "beta": self.cov @ (z @ self.X) + root @ rng.normal(size=2)}


class Mixture(Sampler):
    """Two normal components with one precision, and a label for each of twelve observations."""

    faults: ClassVar = {
        "weights left out of the labels": "z",
        "counts swapped in the weight": "w",
        "a rate for a scale": "tau",
        "stale labels": None,
    }
    centres = np.array([-1.0, 1.0])

    @staticmethod
    @cache
    def model():
        with pm.Model() as model:
            w = pm.Beta("w", 2, 2)
            mu = pm.Normal("mu", Mixture.centres, 1, shape=2)
            tau = pm.Gamma("tau", 3, 2)
            z = pm.Bernoulli("z", w, shape=12)
            pm.Normal("y", mu[z], tau=tau, observed=np.random.default_rng(2).normal([-1, 2, 2] * 4))
        return model

    def start(self, data):
        return {"w": 0.5, "mu": self.centres, "tau": 1.0, "z": (data["y"] > 0).astype(int)}

    def z(self, p, data):
        odds = p["tau"] / 2 * ((data["y"] - p["mu"][0]) ** 2 - (data["y"] - p["mu"][1]) ** 2)
        return special.expit(odds + special.logit(p["w"]) * (self.fault != "weights left out of the labels"))

    def w(self, p):
        ones = p["z"].sum()
        return (
            (14 - ones, 2 + ones) if self.fault == "counts swapped in the weight" else (2 + ones, 14 - ones)
        )

    def mu(self, p, data):
        precision = 1 + p["tau"] * np.bincount(p["z"], minlength=2)
        return (self.centres + p["tau"] * np.bincount(p["z"], data["y"], 2)) / precision, precision**-0.5

    def tau(self, p, data):
        gaps = data["y"] - p["mu"][p["z"]]
        rate = 2 + gaps @ gaps / 2
        return 9, rate if self.fault == "a rate for a scale" else 1 / rate

    def laws(self):
        return {
            "z": lambda p, data: stats.bernoulli(self.z(p, data)),
            "w": lambda p, data: stats.beta(*self.w(p)),
            "mu": lambda p, data: stats.norm(*self.mu(p, data)),
            "tau": lambda p, data: stats.gamma(self.tau(p, data)[0], scale=self.tau(p, data)[1]),
        }

    def step(self, point, data, rng):
        p = dict(point)
        p["z"] = (rng.random(12) < self.z(p, data)).astype(int)
        p["w"] = rng.beta(*self.w(p))
        mean, sd = self.mu({**p, "z": point["z"]} if self.fault == "stale labels" else p, data)
        p["mu"] = mean + sd * rng.normal(size=2)
        p["tau"] = rng.gamma(*self.tau(p, data))
        return p


class Lasso(Sampler):
    """Park and Casella's scale mixture, with a Metropolis update of the squared penalty."""

    faults: ClassVar = {
        "coefficients left out of the noise's shape": "sigma2",
        "a variance for a precision in the prior": "beta",
        "no reciprocal of the inverse Gaussian": "t2",
        "no Hastings term for a gamma proposal": None,
    }
    X = np.random.default_rng(3).normal(size=(8, 3))

    @staticmethod
    @cache
    def model():
        with pm.Model() as model:
            lam2 = pm.Gamma("lam2", 3, 2)
            sigma2 = pm.InverseGamma("sigma2", 3, 2)
            t2 = pm.Exponential("t2", lam2 / 2, shape=3)
            beta = pm.Normal("beta", 0, pm.math.sqrt(sigma2 * t2), shape=3)
            observed = np.random.default_rng(4).normal(Lasso.X @ [2, 0, -1])
            pm.Normal("y", Lasso.X @ beta, pm.math.sqrt(sigma2), observed=observed)
        return model

    def start(self, data):
        return {"lam2": 1.5, "sigma2": 1.0, "t2": np.ones(3), "beta": np.ones(3)}

    def beta(self, p, data):
        prior = p["t2"] if self.fault == "a variance for a precision in the prior" else 1 / p["t2"]
        inverse = np.linalg.inv(self.X.T @ self.X + np.diag(prior))
        return inverse @ (data["y"] @ self.X), p["sigma2"] * inverse

    def sigma2(self, p, data):
        gaps = data["y"] - self.X @ p["beta"]
        count = 8 if self.fault == "coefficients left out of the noise's shape" else 11
        return 3 + count / 2, 2 + (gaps @ gaps + (p["beta"] ** 2 / p["t2"]).sum()) / 2

    def t2(self, p):
        """The mean and shape of the inverse Gaussian law of 1 / t2."""
        return np.sqrt(p["lam2"] * p["sigma2"]) / np.abs(p["beta"]), p["lam2"]

    def t2_law(self, p, data):
        mean, shape = self.t2(p)
        if self.fault == "no reciprocal of the inverse Gaussian":
            return stats.invgauss(mean / shape, scale=shape)
        return stats.recipinvgauss(mean / shape, scale=1 / shape)

    def laws(self):
        return {
            "beta": lambda p, data: stats.multivariate_normal(*self.beta(p, data)),
            "sigma2": lambda p, data: stats.invgamma(self.sigma2(p, data)[0], scale=self.sigma2(p, data)[1]),
            "t2": self.t2_law,
            "lam2": lambda p, data: stats.gamma(6, scale=1 / (2 + p["t2"].sum() / 2)),
        }

    def step(self, point, data, rng):
        p = dict(point)
        mean, cov = self.beta(p, data)
        p["beta"] = mean + np.linalg.cholesky(cov) @ rng.normal(size=3)
        shape, scale = self.sigma2(p, data)
        p["sigma2"] = scale / rng.gamma(shape)
        drawn = rng.wald(*self.t2(p))
        p["t2"] = drawn if self.fault == "no reciprocal of the inverse Gaussian" else 1 / drawn
        ratio = rng.gamma(4) / 4
        gain = 5 * np.log(ratio) - (2 + p["t2"].sum() / 2) * p["lam2"] * (ratio - 1)
        if self.fault != "no Hastings term for a gamma proposal":
            gain += -7 * np.log(ratio) + 4 * (ratio - 1 / ratio)
        if np.log(rng.random()) < gain:
            p["lam2"] = p["lam2"] * ratio
        return p


class StateSpace(Sampler):
    """A random walk of ten states seen through noise. Odd and even states are drawn in turn."""

    faults: ClassVar = {
        "the last state given two neighbours": "x",
        "the first state's step left out": "q",
        "squares not halved": "r",
        "all states drawn from stale neighbours": None,
    }

    def __init__(self, fault=None):
        super().__init__(fault)
        self.neighbours = np.eye(10, k=1) + np.eye(10, k=-1)
        self.degrees = np.append(np.full(9, 2), 2 if fault == "the last state given two neighbours" else 1)

    @staticmethod
    @cache
    def model():
        with pm.Model() as model:
            q = pm.InverseGamma("q", 3, 2)
            r = pm.InverseGamma("r", 3, 2)
            sd = pm.math.sqrt(q)
            x = pm.GaussianRandomWalk("x", sigma=sd, init_dist=pm.Normal.dist(0, sd), steps=9)
            pm.Normal("y", x, pm.math.sqrt(r), observed=np.random.default_rng(5).normal(size=10).cumsum())
        return model

    def start(self, data):
        return {"q": 1.0, "r": 1.0, "x": data["y"]}

    def x_law(self, p, data):
        cov = np.linalg.inv((np.diag(self.degrees) - self.neighbours) / p["q"] + np.eye(10) / p["r"])
        return stats.multivariate_normal(cov @ data["y"] / p["r"], cov)

    def q(self, p):
        moves = p["x"][1:] - p["x"][:-1]
        first = 0 if self.fault == "the first state's step left out" else p["x"][0]
        return 8, 2 + (first**2 + moves @ moves) / 2

    def r(self, p, data):
        gaps = data["y"] - p["x"]
        return 8, 2 + gaps @ gaps / (1 if self.fault == "squares not halved" else 2)

    def laws(self):
        return {
            "x": self.x_law,
            "q": lambda p, data: stats.invgamma(self.q(p)[0], scale=self.q(p)[1]),
            "r": lambda p, data: stats.invgamma(self.r(p, data)[0], scale=self.r(p, data)[1]),
        }

    def step(self, point, data, rng):
        p = {**point, "x": point["x"].copy()}
        precision = self.degrees / p["q"] + 1 / p["r"]
        for half in (slice(0, None, 2), slice(1, None, 2)):
            x = point["x"] if self.fault == "all states drawn from stale neighbours" else p["x"]
            mean = (self.neighbours @ x / p["q"] + data["y"] / p["r"]) / precision
            p["x"][half] = mean[half] + rng.normal(size=5) / np.sqrt(precision[half])
        for name, (shape, scale) in (("q", self.q(p)), ("r", self.r(p, data))):
            p[name] = scale / rng.gamma(shape)
        return p


class Ridge(Sampler):
    """A grand mean and four group effects, of which the data tell only the sums. Each is drawn in turn."""

    faults: ClassVar = {"the grand mean's prior left out": "mu", "the effects' prior sd for a variance": "u"}
    sd, rows = 4.0, 10

    @classmethod
    @cache
    def model(cls):
        with pm.Model() as model:
            mean = pm.Normal("mu", 0, cls.sd) + pm.Normal("u", 0, cls.sd, shape=4)
            pm.Normal("y", mean, 1, observed=np.random.default_rng(6).normal(size=(cls.rows, 4)))
        return model

    def start(self, data):
        return {"mu": data["y"].mean(), "u": np.zeros(4)}

    def mu(self, p, data):
        precision = 4 * self.rows + (self.fault != "the grand mean's prior left out") / self.sd**2
        return (data["y"].sum() - self.rows * p["u"].sum()) / precision, precision**-0.5

    def u(self, p, data):
        precision = self.rows + self.sd ** (
            -1 if self.fault == "the effects' prior sd for a variance" else -2
        )
        return (data["y"].sum(axis=0) - self.rows * p["mu"]) / precision, precision**-0.5

    def laws(self):
        return {
            "mu": lambda p, data: stats.norm(*self.mu(p, data)),
            "u": lambda p, data: stats.norm(*self.u(p, data)),
        }

    def step(self, point, data, rng):
        mu = rng.normal(*self.mu(point, data))
        mean, sd = self.u({"mu": mu}, data)
        return {"mu": mu, "u": mean + sd * rng.standard_normal(4)}


class LongRidge(Ridge):
    """The same, thousands of sweeps long. The twin also draws a shift along the ridge."""

    faults: ClassVar = {"the grand mean's prior left out of the shift": None}
    hidden = ("the grand mean's prior left out",)
    sd, rows = 20.0, 40

    def step(self, point, data, rng):
        p = super().step(point, data, rng)
        if self.fault in self.hidden:
            return p
        prior = self.fault is None
        shift = rng.normal((p["u"].sum() - prior * p["mu"]) / (4 + prior), self.sd / (4 + prior) ** 0.5)
        return {"mu": p["mu"] + shift, "u": p["u"] - shift}


class Product(Sampler):
    """Two factors whose product is well measured, so the ridge is curved. The twin also rescales them."""

    faults: ClassVar = {"one prior left out of the rescaling": None}
    hidden = ("one prior left out, and no rescaling",)
    precision = 1e4

    @staticmethod
    @cache
    def model():
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("a", 4, 1) * pm.Normal("b", 4, 1), tau=Product.precision, observed=15.0)
        return model

    def start(self, data):
        return {"a": 4.0, "b": data["y"] / 4}

    def factor(self, other, data, prior=1):
        precision = prior + self.precision * other**2
        return (4 * prior + self.precision * other * data["y"]) / precision, precision**-0.5

    def laws(self):
        return {
            "a": lambda p, data: stats.norm(*self.factor(p["b"], data)),
            "b": lambda p, data: stats.norm(*self.factor(p["a"], data)),
        }

    def step(self, point, data, rng):
        a = rng.normal(*self.factor(point["b"], data, self.fault not in self.hidden))
        b = rng.normal(*self.factor(a, data))
        scale = np.exp(0.4 * rng.normal())
        gain = (b - 4) ** 2 - (b / scale - 4) ** 2 + ((a - 4) ** 2 - (a * scale - 4) ** 2) * (not self.fault)
        if self.fault not in self.hidden and np.log(rng.random()) < gain / 2:
            a, b = a * scale, b / scale
        return {"a": a, "b": b}


class TwoModes(Sampler):
    """A number whose size is well measured and whose sign is not. The twin also proposes the other sign."""

    faults: ClassVar = {"the prior left out of the change of sign": None}
    hidden = ("the prior's mean left out, and no change of sign",)

    @staticmethod
    @cache
    def model():
        with pm.Model() as model:
            pm.Normal("y", abs(pm.Normal("x", 0.5, 1)), 0.01, observed=1.0)
        return model

    def start(self, data):
        return {"x": float(data["y"])}

    def laws(self):
        return {}

    def step(self, point, data, rng):
        x, y, centre = float(point["x"]), float(data["y"]), 0.5 * (self.fault not in self.hidden)
        new = x + 0.02 * rng.normal()
        gain = (x - centre) ** 2 - (new - centre) ** 2 + ((abs(x) - y) ** 2 - (abs(new) - y) ** 2) / 0.01**2
        x = new if np.log(rng.random()) < gain / 2 else x
        if self.fault not in self.hidden and rng.random() < special.expit(-x * (not self.fault)):
            x = -x
        return {"x": x}


SAMPLERS = [Hierarchical, Probit, Mixture, Lasso, StateSpace]
HARD_TO_CROSS = [Ridge, LongRidge, Product, TwoModes]


def named(report):
    """The variables whose conditionals the reason names."""
    return set(re.findall(r"conditional of (\w+) is wrong", report.reason))
