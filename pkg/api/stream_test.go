package api

import (
	"net"
	"strings"
	"testing"
)

func TestALimitCountsForEachMessage(t *testing.T) {
	conn, _ := net.Pipe()
	short, long := `"`+strings.Repeat("s", 50)+`"`+"\n", `"`+strings.Repeat("l", 1000)+`"`+"\n"
	stream := NewStream[string, string](conn, strings.NewReader(strings.Repeat(short, 5)+long))
	defer stream.Close()
	stream.Limit(64)
	for range 5 {
		if message, err := stream.Receive(); err != nil || len(message) != 50 {
			t.Fatalf("received %q, %v", message, err)
		}
	}
	if message, err := stream.Receive(); err == nil {
		t.Errorf("received %d bytes", len(message))
	}
}
