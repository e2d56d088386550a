# METADATA
# description: Whether the requester must confirm a call, and whether they have.
package counterfoil.confirmation

day := 86400

default terms := null

terms := {
	"reasons": {entry.reason | some entry in wanted},
	"expires": expires,
	"verified": true in {entry.verified | some entry in wanted},
} if {
	count(wanted) > 0
	not dry_run
}

dry_run if input.call.dry_run == true

wanted := from_contract | {entry | some entry in data.rules.require_confirmation}

from_contract contains {"reason": sprintf("%s always needs the requester's confirmation.", [input.tool.name])} if {
	input.tool.confirm == true
}

expires := shortest if {
	shortest := min({entry.expires | some entry in wanted})
} else := day

met if terms == null

met if input.call.confirmed == true
