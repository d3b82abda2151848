package main

import "testing"

func TestAdaptivePlanningBeatsStaticHEFT(t *testing.T) {
	for _, shape := range shapes {
		if r := compare(shape.draw, weathers[0], 6); r.gain < 0.1 || r.adaptive >= r.firstFree {
			t.Errorf("%s: %+v", shape.name, r)
		}
	}
}
