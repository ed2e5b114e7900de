"""`observe` adds a likelihood to a user's PyMC model, which then has the expected posterior."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import idbayes as idb
from tests.support import INTERPRETED_MODE, has_equal_moments, sample_with_nuts

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

rng = np.random.default_rng(0)
X = rng.random((300, 3))
LATTICE_POINTS = rng.integers(12, size=(200, 2))
NOISY_SPHERE = idb.datasets.sphere(120, d=6, n_columns=30, random_seed=0).X + rng.normal(
    0, 0.1, (120, 30)
)
PRIOR = pm.LogNormal.dist(2, 1.5)
MODELS = {
    "twonn": idb.TwoNN(X, prior=PRIOR),
    "gride": idb.GRIDE(X, n2=8, trim=0.1, prior=PRIOR),
    "bide": idb.BIDE(X, radius=0.12, prior=PRIOR),
    "abide": idb.ABIDE(X, prior=PRIOR),
    "i3d": idb.I3D(LATTICE_POINTS, period=12, prior=PRIOR),
    "debiased_noiseless": idb.Debiased(np.c_[X, X**2], prior=PRIOR),
    "debiased_noisy": idb.Debiased(NOISY_SPHERE, prior=PRIOR),
}


def sample_sphere(n, d, seed):
    return idb.datasets.sphere(n, d=d, n_columns=6, random_seed=seed).X


def sample_with_log_likelihood(model):
    trace = sample_with_nuts(model)
    return pm.compute_log_likelihood(trace, model=model, progressbar=False)


def compile_label_logp(p):
    with pm.Model() as model:
        idb.HidalgoLabels("z", X, n_components=3, p=p)
    return model.compile_logp(mode=INTERPRETED_MODE)


@pytest.fixture(scope="module")
def joint_fit():
    with pm.Model() as model:
        for name, component in MODELS.items():
            component.observe(pm.LogNormal(f"d_{name}", 2, 1.5), name=name)
    return sample_with_nuts(model, 1500)


@pytest.mark.parametrize("name", MODELS)
def test_observe_reproduces_the_posterior_and_nuts_converges(joint_fit, name):
    expected_fit = MODELS[name].sample(random_seed=0)
    variable = f"d_{name}"
    expected_fit["posterior"][variable] = expected_fit.posterior.get(
        "d_uncapped", expected_fit.posterior["d"]
    )
    assert has_equal_moments(expected_fit, joint_fit, variable)
    summary = az.summary(joint_fit, var_names=[variable], round_to="none").iloc[0]
    assert summary["r_hat"] < 1.02
    assert summary["ess_bulk"] > 400
    assert joint_fit.sample_stats["diverging"].mean() < 0.01


def test_agreement_check_detects_a_missing_weight(joint_fit):
    expected_fit = idb.GRIDE(X, n2=8, trim=0.1, calibrate=False).sample(random_seed=0)
    expected_fit["posterior"]["d_gride"] = expected_fit.posterior["d"]
    assert not has_equal_moments(expected_fit, joint_fit, "d_gride")


@pytest.mark.parametrize("name", ["gride", "bide", "i3d"])
def test_summaries_accept_a_user_trace_with_variables_named_tau_and_w(name):
    with pm.Model() as model:
        MODELS[name].observe(pm.LogNormal("d", 2, 1.5))
        pm.Normal("tau")
        pm.Normal("w")
    trace = sample_with_log_likelihood(model)
    expected_fit = MODELS[name].sample(250, random_seed=0, log_likelihood=True)
    assert abs(idb.compare({"user": trace, "built-in": expected_fit})["elpd_diff"]).max() < 1
    assert idb.plot_fit(trace)[1].get_title() == idb.plot_fit(expected_fit)[1].get_title()


def test_change_point_model_is_comparable_with_drift():
    drift = idb.Drift(
        np.vstack([sample_sphere(600, 2, 0), sample_sphere(600, 4, 1)]),
        n_windows=8,
        meaning="scale",
    )
    fits = {"drift": drift.sample(250, random_seed=0, log_likelihood=True)}
    with pm.Model() as model:
        levels = pm.LogNormal("levels", 2, 1.5, shape=2)
        change = pm.Uniform("change", 0, 1200)
        drift.observe(
            levels[0] + (levels[1] - levels[0]) * pm.math.sigmoid((drift.names - change) / 30)
        )
    fits["change"] = sample_with_log_likelihood(model)
    with pm.Model() as model:
        drift.observe(pm.LogNormal("d", 2, 1.5), name="ratios")
    fits["constant"] = sample_with_log_likelihood(model)
    assert list(idb.compare(fits).index) == ["change", "drift", "constant"]
    assert float(fits["change"].posterior["change"].median()) == pytest.approx(600, abs=60)


def test_one_observed_variable_per_subject_is_comparable_with_groups():
    subjects = [sample_sphere(150, 2 + i, i) for i in range(3)]
    with pm.Model() as model:
        d = pm.LogNormal("d", 2, 1.5, shape=3)
        for index, points in enumerate(subjects):
            idb.GRIDE(points, n2=4).observe(d[index], name=f"subject_{9 + index}")
    groups = idb.Groups(subjects, meaning="scale").sample(250, log_likelihood=True)
    fits = {"user": sample_with_log_likelihood(model), "groups": groups}
    assert abs(idb.compare(fits)["elpd_diff"]).max() < 1


def test_observe_preserves_the_error_correlation_of_paired_groups():
    points = sample_sphere(400, 4, 0)
    stretched_points = points * [1, 1, 1, 1.1, 1.1, 1]
    groups = idb.Groups([points, stretched_points], paired=True, n2=4)
    with pm.Model(coords={"group": groups.names}) as model:
        groups.observe(pm.LogNormal("d", 2, 1.5, dims="group"))
    expected_fit = groups.sample(random_seed=0)
    user_fit = sample_with_nuts(model, 1000)
    for fit in (expected_fit, user_fit):
        fit["posterior"]["difference"] = (
            fit.posterior["d"].diff("group").squeeze("group", drop=True)
        )
    assert has_equal_moments(expected_fit, user_fit, "difference")


def test_bambi_applies_the_weight_and_recovers_the_dose_effect():
    subject = np.arange(12).repeat(100)
    table = pd.DataFrame({"subject": subject.astype(str), "dose": subject % 2})
    points = pd.DataFrame(np.vstack([sample_sphere(100, 2 + 2 * (i % 2), i) for i in range(12)]))
    groups = idb.Groups(points.rename(str), by=subject, meaning="scale")
    options = {"draws": 500, "tune": 400, "chains": 2, "cores": 1, "random_seed": 0}
    shuffled_table = table.rename(str).sample(frac=1, random_state=0)

    model = groups.to_bambi("ratio ~ dose + (1|subject)", shuffled_table)
    fit = model.fit(**options, progressbar=False)
    log_medians = np.log(idb.dimension_by_group(groups.sample(random_seed=0))["median"].to_numpy())
    assert np.median(fit.posterior["dose"]) == pytest.approx(
        np.mean(log_medians[1::2] - log_medians[::2]), abs=0.02
    )
    model.predict(fit, kind="response")
    assert float(fit.posterior_predictive["ratio"].median()) == pytest.approx(
        np.median(model.data["ratio"]), rel=0.02
    )

    intercept_fit = groups.to_bambi("ratio ~ 1", shuffled_table).fit(**options, progressbar=False)
    intercept_fit["posterior"]["d"] = np.exp(intercept_fit.posterior["Intercept"])
    for calibrate in True, False:
        pooled = idb.Groups(points, by=subject, pooling="complete", calibrate=calibrate, n2=4)
        assert has_equal_moments(intercept_fit, pooled.sample(random_seed=0)) == calibrate


def test_label_density_includes_per_point_weights():
    p = rng.dirichlet(np.ones(3), len(X))
    weighted_logp = compile_label_logp(p)
    uniform_logp = compile_label_logp(np.full(3, 1 / 3))
    z = rng.integers(3, size=len(X), dtype=np.int8)
    difference = weighted_logp({"z": z}) - uniform_logp({"z": z})
    assert difference == pytest.approx(np.log(3 * p[np.arange(len(X)), z]).sum())
    with pm.Model(), pytest.raises(ValueError, match=r"shape \(3,\) or \(300, 3\)"):
        idb.HidalgoLabels("z", X, n_components=3, p=p[1:])


def test_label_weights_recover_a_covariate_effect():
    age = rng.normal(size=500)
    is_four_dimensional = rng.random(500) < special.expit(2 * age)
    neighbors = idb.Neighbors(
        np.where(
            is_four_dimensional[:, None], 9 + sample_sphere(500, 4, 0), sample_sphere(500, 1, 1)
        )
    )
    with pm.Model() as model:
        logit = pm.Normal("level") + pm.Normal("effect", 0, 3) * age
        p = pm.Deterministic(
            "p", pm.math.stack([1 - pm.math.sigmoid(logit), pm.math.sigmoid(logit)], 1)
        )
        z = idb.HidalgoLabels("z", neighbors, n_components=2, p=p)
        idb.TwoNN(neighbors).observe(pm.LogNormal("d", 1, 1, shape=2)[z])
    trace = sample_with_nuts(model, 200)
    d = trace.posterior["d"].values
    effect = trace.posterior["effect"] * np.sign(d[..., 1] - d[..., 0])
    assert abs(effect.mean() - 2) < 3 * effect.std() < 1
    assert ((idb.point_dimension(trace)["median"] > 2) == is_four_dimensional).mean() > 0.98
    expected_elpd = (
        stats.pareto(np.where(is_four_dimensional, 4, 1)).logpdf(neighbors.ratios()).sum()
    )
    elpd = az.loo(idb.with_log_likelihood(trace)).elpd
    assert elpd == pytest.approx(expected_elpd, rel=0.02)
    trace["posterior"]["p"] = (1 - trace.posterior["p"]) ** 300
    assert elpd > az.loo(idb.with_log_likelihood(trace)).elpd + 5
    trace["posterior"] = trace.posterior.to_dataset().drop_vars("p")
    with pytest.raises(ValueError, match='named "p"'):
        idb.with_log_likelihood(trace)


def test_stacked_dimensions_are_not_unrolled_per_point_in_the_graph():
    point_clouds = [idb.datasets.sphere(100, d=d, n_columns=6, random_seed=0).X for d in (2, 4)]
    with pm.Model() as model:
        stacked = pm.math.stack([pm.LogNormal("a"), pm.LogNormal("b")])
        idb.Groups(point_clouds, meaning="scale").observe(stacked)
    nodes = model.compile_logp().f.maker.fgraph.apply_nodes
    assert max(len(node.inputs) for node in nodes) < 50
