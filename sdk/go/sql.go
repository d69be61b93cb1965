package berth

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"
)

// The cases of a value.
const (
	nullCase uint8 = iota
	booleanCase
	integerCase
	realCase
	textCase
	blobCase
)

// Row has its cells by column name: nil, bool, int64, float64, string or []byte.
type Row map[string]any

// Result is what a query returns.
type Result struct {
	Rows []Row
	// Affected is how many rows the statement changed.
	Affected int64
}

// Get is a cell, or an error if the row lacks it or it has another type.
func Get[T bool | int64 | float64 | string | []byte](row Row, column string) (T, error) {
	value, ok := row[column].(T)
	// SQLite keeps booleans, and whole reals in some columns, as integers.
	if integer, isInteger := row[column].(int64); isInteger {
		switch wanted := any(&value).(type) {
		case *bool:
			*wanted, ok = integer == 1, integer == 0 || integer == 1
		case *float64:
			*wanted, ok = float64(integer), true
		}
	}
	if !ok {
		return value, fmt.Errorf("the row has no %T in %q: %#v", value, column, row)
	}
	return value, nil
}

// Execute queues a statement in the current event's transaction, without waiting for it. If it
// fails, the event fails. Parameters are $1, $2, ..., of any type that database/sql takes.
func Execute(statement string, params ...any) error {
	return run(hostExecute, statement, params, func(answer address) error { return failureOf(answer, 4) })
}

// Query runs a statement after every queued one, and waits for its result.
func Query(statement string, params ...any) (result Result, err error) {
	err = run(hostQuery, statement, params, func(answer address) error {
		if err := failureOf(answer, 8); err != nil {
			return err
		}
		columns := readList(answer+8, 8, address.text)
		for index, column := range columns {
			if slices.Contains(columns[:index], column) {
				return fmt.Errorf("two columns have one name, so one needs `as`: %q", columns)
			}
		}
		result.Affected = *at[int64](answer + 24)
		result.Rows = readList(answer+16, 8, func(a address) Row {
			row := make(Row, len(columns))
			for index, value := range readList(a, 16, readValue) {
				row[columns[index]] = value
			}
			return row
		})
		return nil
	})
	return result, err
}

func run(ask func(address, uint32, address, uint32, address), statement string, params []any, read func(address) error) error {
	values := make([]driver.Value, len(params))
	for index, param := range params {
		var err error
		if values[index], err = plain(param); err != nil {
			return fmt.Errorf("$%d: %w", index+1, err)
		}
	}
	answer := exchange()
	defer endExchange()
	text, list := write(statement), writeList(values, 16, putValue)
	ask(text.start, text.length, list.start, list.length, answer)
	return read(answer)
}

func plain(param any) (driver.Value, error) {
	if raw, ok := param.(json.RawMessage); ok {
		return string(raw), nil
	}
	value, err := driver.DefaultParameterConverter.ConvertValue(param)
	switch value := value.(type) {
	case time.Time:
		return value.Format(time.RFC3339Nano), nil
	case string:
		if !utf8.ValidString(value) {
			return nil, fmt.Errorf("%q is not UTF-8", value)
		}
	}
	return value, err
}

func putValue(a address, value driver.Value) {
	switch value := value.(type) {
	case nil:
		*at[uint8](a) = nullCase
	case bool:
		*at[uint8](a), *at[bool](a + 8) = booleanCase, value
	case int64:
		*at[uint8](a), *at[int64](a + 8) = integerCase, value
	case float64:
		*at[uint8](a), *at[float64](a + 8) = realCase, value
	case []byte:
		*at[uint8](a), *at[span](a + 8) = blobCase, write(value)
	default:
		*at[uint8](a), *at[span](a + 8) = textCase, write(fmt.Sprint(value))
	}
}

func readValue(a address) any {
	switch *at[uint8](a) {
	case booleanCase:
		return (a + 8).isSet()
	case integerCase:
		return *at[int64](a + 8)
	case realCase:
		return *at[float64](a + 8)
	case textCase:
		return (a + 8).text()
	case blobCase:
		return (a + 8).bytes()
	}
	return nil
}

//go:wasmimport berth:handler/sql@0.1.0 execute
func hostExecute(statement address, length uint32, params address, count uint32, answer address)

//go:wasmimport berth:handler/sql@0.1.0 query
func hostQuery(statement address, length uint32, params address, count uint32, answer address)
