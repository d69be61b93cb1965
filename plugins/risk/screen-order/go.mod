module handler

go 1.27

require berth v0.0.0

// `berth build` writes it.
replace berth => ./.berth/sdk/go
