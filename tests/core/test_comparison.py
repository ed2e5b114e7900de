import pymc as pm
import pytest

import idbayes as idb


def sample_with_log_likelihood(model):
    return model.sample(100, random_seed=0, log_likelihood=True)


def test_compare_ranks_the_model_with_the_correct_prior_first(planar_points):
    misspecified = idb.TwoNN(planar_points[:100], prior=pm.Uniform.dist(5, 6))
    fits = {
        "misspecified": sample_with_log_likelihood(misspecified),
        "default": sample_with_log_likelihood(idb.GRIDE(planar_points[:100], n2=2)),
    }
    assert list(idb.compare(fits).index) == ["default", "misspecified"]


@pytest.mark.parametrize(
    ("build_other_model", "expected_reason"),
    [
        (lambda X: idb.GRIDE(X[:100]), "neighbor orders"),
        (lambda X: idb.TwoNN(X[:100], trim=0.1), "trimming"),
        (lambda X: idb.TwoNN(X[:90]), "100 points and the other 90"),
        (lambda X: idb.TwoNN(X[100:200]), "values differ"),
    ],
)
def test_compare_rejects_fits_of_different_observations(
    planar_points, build_other_model, expected_reason
):
    with pytest.raises(ValueError, match=f"'a' and 'b'.*{expected_reason}"):
        idb.compare(
            {
                "a": sample_with_log_likelihood(idb.TwoNN(planar_points[:100])),
                "b": sample_with_log_likelihood(build_other_model(planar_points)),
            }
        )


def test_missing_log_likelihood_error_names_the_sample_argument(planar_points):
    with pytest.raises(ValueError, match="log_likelihood=True"):
        idb.compare(
            {
                "a": sample_with_log_likelihood(idb.TwoNN(planar_points)),
                "b": idb.TwoNN(planar_points).sample(10),
            }
        )
