# METADATA
# description: Amounts and limits in the currency of the call. Users' rules may call these too.
package counterfoil.money

# The size of the call's amount, if it is known. `abs` would round it.
size := to_number(trim_prefix(json.marshal(input.amount), "-")) if is_number(input.amount)

# The limit that holds for this call, of one number or a number for each currency. Undefined if none does.
limit(limits) := limits if {
	is_number(limits)
	not currency_varies
} else := min([most | some code, most in limits; upper(code) == input.currency]) if {
	is_object(limits)
}

currency_varies if {
	is_string(input.tool.currency)
	upper(input.tool.currency) != input.currency
}

default currency := "this currency"

currency := input.currency if is_string(input.currency)

zeros := "000000000000000000000000000000"

# An amount in the unit of the call's own, as people write it. It works on the digits, so nothing is rounded.
text(amount) := concat("", [sign, format.symbol, grouped(whole), point(fraction, format.decimals)]) if {
	format := input.money_format
	[[_, sign, before, after]] := regex.find_all_string_submatch_n(`^(-?)(\d+)\.?(\d*)$`, json.marshal(amount), 1)
	digits := concat("", [zeros, before, after])
	cut := (count(zeros) + count(before)) - format.places
	whole := regex.replace(substring(digits, 0, cut), `^0+(\d)`, "$1")
	fraction := trim_right(substring(digits, cut, -1), "0")
} else := json.marshal(amount)

grouped(digits) := strings.reverse(trim_right(regex.replace(strings.reverse(digits), `\d{3}`, "$0,"), ","))

point(fraction, decimals) := concat("", [".", substring(concat("", [fraction, zeros]), 0, width)]) if {
	width := max([count(fraction), decimals])
	width > 0
} else := ""
