module berth

// Go refuses a handler whose own go.mod names a lower version than this one.
go 1.24
