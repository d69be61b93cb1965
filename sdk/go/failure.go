package berth

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

type kind uint8

const (
	retry kind = iota
	reject
	wait
)

// Failure is an error that tells berth what to do, also when it is wrapped. Any other error, and
// a panic, is retried with the code UNHANDLED.
type Failure struct {
	// Code goes into logs: up to 64 of A-Za-z0-9_.:-. The message is shown only where asked for.
	Code  string
	kind  kind
	cause error
	after *time.Duration
}

// Retry spends an attempt. The message is formatted as by [fmt.Errorf].
func Retry(code, format string, values ...any) *Failure {
	return &Failure{Code: code, kind: retry, cause: fmt.Errorf(format, values...)}
}

// Reject makes the event a dead letter at once.
func Reject(code, format string, values ...any) *Failure {
	return &Failure{Code: code, kind: reject, cause: fmt.Errorf(format, values...)}
}

// Wait is for a dependency that is down: it spends no attempt.
func Wait(code, format string, values ...any) *Failure {
	return &Failure{Code: code, kind: wait, cause: fmt.Errorf(format, values...)}
}

// After replaces the delay before the next try.
func (f Failure) After(delay time.Duration) *Failure {
	f.after = &delay
	return &f
}

func (f *Failure) Error() string { return fmt.Sprint(f.cause) }

func (f *Failure) Unwrap() error { return f.cause }

func putFailure(a address, err error) {
	failure := &Failure{Code: "UNHANDLED"}
	errors.As(err, &failure)
	*at[kind](a) = failure.kind
	putText(a+4, failure.Code)
	putText(a+12, strings.ToValidUTF8(err.Error(), "\uFFFD"))
	*at[uint32](a + 20) = flag(failure.after != nil)
	if failure.after != nil {
		*at[uint32](a + 24) = milliseconds(*failure.after)
	}
}

// failureOf is nil for a result that is ok. Its content starts at the offset.
func failureOf(result, offset address) error {
	if !result.isSet() {
		return nil
	}
	a := result + offset
	return &Failure{Code: (a + 4).text(), kind: *at[kind](a), cause: errors.New((a + 12).text())}
}

func milliseconds(duration time.Duration) uint32 {
	return uint32(min(max(duration.Milliseconds(), 0), math.MaxUint32))
}
