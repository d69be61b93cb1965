// The conformance suite's handler: ../conformance.json has its acts. It also does the benchmark's
// stateless work.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"berth"
	_ "berth/web"
)

const (
	insert = "insert into things values ($1, $2, $3, $4, $5, $6, $7)"
	delay  = 1500 * time.Millisecond
)

var (
	calls int
	jobs  = make(chan string, 1)
)

func init() {
	berth.Handle("conformance", []string{"t", "bench.order.placed"}, handle)
	go func() {
		for job := range jobs {
			fmt.Println(job)
		}
	}()
}

func handle(event berth.Event) error {
	calls++
	if event.Type == "t" {
		return perform(event)
	}
	var order struct {
		Lines      []struct{ Quantity, Cents int64 }
		TotalCents int64
	}
	if err := event.Decode(&order); err != nil {
		return err
	}
	for _, line := range order.Lines {
		order.TotalCents -= line.Quantity * line.Cents
	}
	if order.TotalCents != 0 {
		return berth.Reject("BAD_TOTAL", "")
	}
	return nil
}

func perform(event berth.Event) error {
	var script struct {
		Act, Text string
		Long      int64
	}
	if err := event.Decode(&script); err != nil {
		return err
	}
	text, long := script.Text, script.Long
	switch script.Act {
	case "describe":
		fmt.Println(event.ID, event.Type, event.Version, event.OccurredAt, event.Attempt)
		greeting, _ := berth.Config("greeting")
		fmt.Println(shown(event.Key), shown(event.CorrelationID), shown(event.TenantID), shown(greeting))
		cause, _ := berth.Attribute("causation-id")
		fmt.Println(text, long, berth.Delivery().MaxAttempts, shown(cause))
	case "retry":
		return berth.Retry("MINE", "%s", text).After(delay)
	case "reject":
		return fmt.Errorf("wrapped: %w", berth.Reject("MINE", "%s", text))
	case "wait":
		return berth.Wait("MINE", "%s", text).After(delay)
	case "error":
		return errors.New(text)
	case "crash":
		panic(text)
	case "sql":
		return insertAndCopy(event.ID, text, long)
	case "read":
		_, err := berth.Query(text)
		return err
	case "swallow":
		_, _ = berth.Query("insert into things (id) values ($1)", text)
	case "emit":
		_, first := berth.Emit("plain", map[string]any{"text": text, "long": long})
		theirs := map[string]string{"tenant-id": "theirs"}
		_, second := berth.Draft{Type: "full", Payload: text, Key: "other", Version: 2, Attributes: theirs}.Schedule(delay)
		return errors.Join(first, second)
	case "bytes":
		unit := map[string]string{"header.unit": text}
		_, err := berth.Draft{Type: "raw", Bytes: []byte{0, 255}, Attributes: unit}.Emit()
		return err
	case "fetch":
		return fetch(text)
	case "sleep":
		time.Sleep(time.Duration(long) * time.Millisecond)
	case "spin":
		for calls > 0 {
			long++
		}
	case "recurse":
		fmt.Println(recurse(0))
	case "allocate":
		fmt.Println(len(strings.Repeat("x", 1<<30)))
	case "leave-timer":
		time.AfterFunc(20*time.Millisecond, func() { fmt.Println("stray") })
	case "leave-goroutine":
		go time.Sleep(time.Minute)
	case "hand-over":
		jobs <- text
	default:
		fmt.Printf("%s by go, call %d\n", event.ID, calls)
	}
	return nil
}

func shown(text string) string { return cmp.Or(text, "-") }

func insertAndCopy(id, text string, long int64) error {
	if err := berth.Execute(insert, id, true, long, 0.5, text, []byte{0, 255}, nil); err != nil {
		return err
	}
	found, err := berth.Query("select * from things where id = $1", id)
	if err != nil {
		return err
	}
	row := found.Rows[0]
	flag, err := berth.Get[bool](row, "flag")
	if err != nil {
		return err
	}
	copied, err := berth.Query(insert, "copy", flag, row["number"], row["ratio"], row["words"], row["bytes"], row["missing"])
	fmt.Println(copied.Affected)
	return err
}

func fetch(text string) error {
	url, _ := berth.Config("url")
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("x-asked", "yes")
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	fmt.Println(response.StatusCode, shown(response.Header.Get("x-answered")), string(body))
	return err
}

func recurse(depth int) int {
	if depth < 0 {
		return 0
	}
	return recurse(depth+1) + 1
}

func main() {}
