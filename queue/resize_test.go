package queue

import "testing"

func TestACallThatOutlastsItsTunerLeavesNoFalseCost(t *testing.T) {
	q, _ := New(Config{Slots: 4, Adaptive: true})
	slot, _ := q.TryEnter(Request{Route: "r"})
	if err := q.Resize(Config{Slots: 4}); err != nil {
		t.Fatal(err)
	}
	slot.Finish(Result{Outcome: Completed})
	if cost := q.routes.find("r").cost.value; cost < 0 {
		t.Errorf("the route costs %g s", cost)
	}
}
