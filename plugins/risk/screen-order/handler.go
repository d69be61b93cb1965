// Asks a scoring service about each large order, and flags the risky ones.
package main

import (
	"encoding/json"
	"net/url"
	"time"

	"berth"
)

const (
	largeCents = 50_000
	riskyScore = 0.8
)

func init() { berth.Handle("screen-order", []string{"ordering.order.placed"}, handle) }

func handle(event berth.Event) error {
	var order struct {
		OrderID string
		Lines   []struct{ Quantity, Cents float64 }
	}
	if err := event.Decode(&order); err != nil {
		return err
	}
	var cents float64
	for _, line := range order.Lines {
		cents += line.Quantity * line.Cents
	}
	if cents < largeCents {
		return nil
	}
	score, err := scoreOf(order.OrderID)
	if err == nil && score >= riskyScore {
		_, err = berth.Emit("risk.order.flagged", map[string]any{"orderId": order.OrderID, "score": score})
	}
	return err
}

func scoreOf(orderID string) (float64, error) {
	service, _ := berth.Config("scores_url")
	response, err := berth.Send(berth.Request{Method: "GET", URL: service + url.PathEscape(orderID), Timeout: 2 * time.Second})
	// An outage is no fault of the order's, so it spends no attempt.
	switch {
	case err != nil:
		return 0, berth.Wait("NO_SCORES", "%w", err)
	case response.Status >= 500:
		return 0, berth.Wait("NO_SCORES", "status %d", response.Status)
	case response.Status != 200:
		return 0, berth.Retry("NO_SCORE", "status %d", response.Status)
	}
	var answer struct{ Score float64 }
	err = json.Unmarshal(response.Body, &answer)
	return answer.Score, err
}

// It never runs.
func main() {}
