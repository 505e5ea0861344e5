import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda.telemetry.breakeven import ASSUMPTIONS, Plan
from tests.telemetry.books import book
from tests.telemetry.commands import rienda, rows_of


def test_the_defaults_give_the_rule_of_thumb_and_show_why(tmp_path):
    below, above = (
        json.loads(rienda("breakeven", "--tokens-per-day", volume, "--json", cwd=tmp_path).stdout)
        for volume in ("50M", "100,000,000")
    )
    assert (below["api_monthly"], below["self_hosted_monthly"], below["gpus"]) == (6562.5, 2 * 880 + 8000, 2)
    assert (above["api_monthly"], above["self_hosted_monthly"], above["gpus"]) == (13_125, 3 * 880 + 8000, 3)
    assert 50e6 < below["break_even_tokens_per_day"] == above["break_even_tokens_per_day"] < 100e6
    shown = rienda("breakeven", "--tokens-per-day", "50M", cwd=tmp_path).stdout
    assert "if labour costs between $4,802 and $10,485 a month" in shown
    assert all(f"--{name.replace('_', '-')}" in shown for name in ASSUMPTIONS)
    assert [round(Plan(labour=labour).break_even() / 1e6) for labour in (4802, 10_485)] == [50, 100]


def test_recorded_traffic_gives_the_volume_the_share_and_the_price(serve):
    gateway = serve()
    assert "--tokens-per-day" in rienda("breakeven", cwd=gateway.folder).stderr
    paid = {"input_tokens": 900_000, "output_tokens": 100_000, "cost": 2}
    book(gateway, [paid | {"ago": hour * 3600} for hour in range(240)] + [{"model": "free", "input_tokens": 10**6}])
    (result,) = rows_of(gateway, "breakeven")
    assert result["assumptions"]["tokens_per_day"] == pytest.approx(24e6, rel=0.01)
    assert result["assumptions"]["output_share"] == 0.1
    assert result["api_monthly"] == pytest.approx(2 * 24 * 30, rel=0.01)


@given(
    st.builds(
        Plan,
        tokens_per_day=st.just(0),
        input_price=st.floats(0.01, 20),
        output_price=st.floats(0.01, 80),
        peak=st.floats(1, 10),
        output_share=st.floats(0, 1),
        gpu_monthly=st.floats(1, 30_000),
        throughput=st.floats(10, 20_000),
        min_gpus=st.integers(1, 8),
        labour=st.floats(0, 50_000),
    ),
    st.floats(1.0001, 5),
)
def test_the_curves_meet_at_the_break_even_and_never_cross_again(plan, times):
    if (even := plan.break_even()) is None:
        assert plan.self_hosted(times * 1e9) >= plan.api(times * 1e9)
    else:
        assert plan.api(even) == pytest.approx(plan.self_hosted(even))
        assert plan.api(even * times) > plan.self_hosted(even * times)


@pytest.mark.parametrize(
    ("text", "value"),
    [("5e7", 5e7), ("50 million", 5e7), ("1.5b", 1.5e9), ("$1,500", 1500), (" 25% ", 0.25), (".5", 0.5)],
)
def test_numbers_are_read_as_people_write_them(text, value):
    assert ASSUMPTIONS["tokens_per_day"].read(text) == value


@pytest.mark.parametrize("text", ["", "M", "e5", "2,50", "0,250", "1.000.000", "-1", "nan", "inf", "1e99"])
def test_a_number_that_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        ASSUMPTIONS["tokens_per_day"].read(text)


def test_the_command_says_why_a_number_is_refused(tmp_path):
    refused = rienda("breakeven", "--output-share", "25", cwd=tmp_path)
    assert refused.exit_code == 2 and "'--output-share': 25 is not between 0 and 1." in refused.stderr
