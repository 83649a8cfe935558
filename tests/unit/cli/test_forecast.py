import pytest

from redrive.ops.status.ladder import LadderStatus, forecast_sentences
from redrive.ops.status.stage import StageStatus


@pytest.mark.parametrize(
    ("lag", "sentence"),
    [(0, "There is no backlog."), (71, "The service is keeping up."), (500, "The backlog is not shrinking.")],
)
def test_the_forecast_agrees_with_the_lag_in_the_table(lag, sentence):
    main = StageStatus("main", "first try", members=1, written=1000, lag=lag, rate_in=50, rate_out=50)
    assert list(forecast_sentences(LadderStatus([main], 0, None, []), now=1000)) == [sentence]
