// Package e2e tests the built programs: real daemons, driven by the real
// commands. It holds tests only.
package e2e
