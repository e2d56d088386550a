package counterfoil.money_test

import data.counterfoil.money

euros := {"symbol": "€", "decimals": 2, "places": 0}

written(amount, format) := text if text := money.text(amount) with input as {"money_format": format}

test_thousands_are_grouped if written(1234567.5, euros) == "€1,234,567.50"

test_minor_units_are_shown_whole if {
	written(5000000, {"symbol": "KWD ", "decimals": 3, "places": 3}) == "KWD 5,000.000"
	written(5, {"symbol": "$", "decimals": 2, "places": 2}) == "$0.05"
}

test_a_currency_without_decimals_has_no_point if {
	written(800000, {"symbol": "¥", "decimals": 0, "places": 0}) == "¥800,000"
}

test_no_digit_is_rounded_away if written(-0.125, euros) == "-€0.125"

test_without_a_currency_it_is_the_bare_number if written(12345678.25, null) == "12345678.25"

test_a_size_keeps_every_digit if money.size > 500 with input as {"amount": -500.00000000000000000001}

test_a_limit_goes_by_currency if money.limit({"eur": 5, "JPY": 800}) == 5 with input as {"currency": "EUR"}

test_another_currency_has_no_limit if not money.limit({"EUR": 5}) with input as {"currency": "KWD"}

test_one_number_limits_a_fixed_currency if {
	money.limit(5) == 5 with input as {"currency": "EUR", "tool": {"currency": "EUR"}}
}

test_one_number_limits_no_currency_that_varies if {
	not money.limit(5) with input as {"currency": "EUR", "tool": {"currency": "currency"}}
}
