package main

import (
	"fmt"

	"berth"
)

func init() { berth.Handle("{{handler}}", []string{"ordering.order.placed"}, handle) }

type order struct {
	OrderID string `json:"orderId"`
	Cents   int64  `json:"cents"`
}

func handle(event berth.Event) error {
	var order order
	if err := event.Decode(&order); err != nil {
		return err
	}
	if order.Cents <= 0 {
		return berth.Reject("EMPTY_ORDER", "%s costs nothing", order.OrderID)
	}
	fmt.Println("accepted", order.OrderID)
	_, err := berth.Emit("{{context}}.order.accepted", map[string]string{"orderId": order.OrderID})
	return err
}

// It never runs.
func main() {}
