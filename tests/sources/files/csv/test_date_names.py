"""A date that a spreadsheet saved as a number is refused, and ordinary numbers are not."""

from datetime import datetime

import pytest

from aggpipe import AggregationError
from tests.sources.files.csv.support import column, table

SERIAL = "may be a spreadsheet's number for a date"


def names(text):
    return [name.strip() for name in text.split(",")]


CERTAIN = names("""order date, Date, ORDERDATE, date_paid, Date of Birth, dueDate2, value_date,
    pay_date, paid_at, createdAt, CREATEDAT, paid_on, PAID_ON, Paid On, shippedOn, createdon,
    sent-on, dob, customerDOB, expiry, Deadline, Timestamp (UTC), Rechnungsdatum, fecha_de_pago,
    price_changed_at, Date de début, data_di_nascita, Дата заказа, 订单日期, to_date, toDate,
    valid_to_date, salary_start_date, balance_due_date, date_required_by""")
LIKELY = names("""created, modified, due, Start, end, time, start_time, lastUpdated, Valid Until,
    valid_to, payment_due, Hired, check_in, order_dt, fällig, erstellt am, Échéance, payé le,
    vencimento, scadenza, fakturadato, 注文日""")
ORDINARY = names("""salary, price, id, zip, amount, paid, sold, shipped, population, mileage, from,
    amount_due, Total Due, due_amount, balanceDue, start_salary, starting salary, start_id,
    end_balance, created_by, date_id, dateKey, sales_to_date, YearToDate, days_to_expiry,
    days_to_due_date, total_to_date,
    birthday_count, candidate, mandate, updates, add_on, addOn, based_on, season, format, lat, seat,
    response_time, users_created, data_size, weekend, per_day, traffic_am""")


@pytest.mark.parametrize("name", CERTAIN + LIKELY)
def test_a_serial_number_under_the_name_of_a_date(name):
    with pytest.raises(AggregationError, match=f"line 4: '45322' in .* {SERIAL}"):
        column("", "n/a", "45322", "45336.5", "0", name=name)
    assert column("45322", name=name, types=[f"{name}.double()"]) == [45322.0]
    assert column("2024-01-31", name=name) == [datetime(2024, 1, 31)]
    assert column("20240131", "1706659200", name=name) == [20240131, 1706659200]


@pytest.mark.parametrize("name", ORDINARY)
def test_the_same_numbers_under_another_name(name):
    assert column("45322", "45336", name=name) == [45322, 45336]


@pytest.mark.parametrize("name", LIKELY)
def test_one_number_that_is_no_date_clears_a_doubtful_name(name):
    assert column("45322", "120", name=name) == [45322, 120]


def test_that_number_may_be_anywhere():
    rows = "45322,x\n" * 5000
    total = [{"$group": {"_id": None, "n": {"$sum": "$due"}}}]
    found = table(f"due,x\n{rows}120,x\n{rows}", total, memory_limit="1MB")
    assert found == [{"_id": None, "n": 45322 * 10_000 + 120}]


@pytest.mark.parametrize("first", ["0", "0,5"])
def test_under_a_sure_name_the_serial_number_may_be_anywhere(first):
    with pytest.raises(AggregationError, match=f"line 20002: '45322' in .* {SERIAL}"):
        table("order_date;x\n" + f"{first};x\n" * 20_000 + "45322;x\n", memory_limit="1MB")


def test_a_dotted_name():
    with pytest.raises(AggregationError, match=SERIAL):
        table("contract.term.start,n\n45322,1\n")


def test_a_serial_number_among_dates_gets_a_warning():
    with pytest.warns(UserWarning, match="line 3: '45322' makes all of the column 'v' text"):
        column("2024-01-30", "45322", "2024-02-01")
