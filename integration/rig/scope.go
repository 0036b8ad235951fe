package rig

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
)

// Run gives f a T outside a test, runs its clean-ups, and reports whether it passed.
func Run(f func(T)) bool {
	s := &scope{}
	for step := func() { f(s) }; step != nil; step = s.nextCleanup() {
		var done sync.WaitGroup
		done.Go(step) // on a goroutine of its own, which FailNow may end
		done.Wait()
	}
	return !s.Failed()
}

type scope struct {
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

func (s *scope) Helper()      {}
func (s *scope) Failed() bool { return s.failed.Load() }

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *scope) FailNow() {
	s.failed.Store(true)
	runtime.Goexit()
}

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) nextCleanup() (f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.cleanups) - 1; last >= 0 {
		f, s.cleanups = s.cleanups[last], s.cleanups[:last]
	}
	return f
}
