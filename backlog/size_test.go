package backlog

import (
	"testing"
	"unsafe"
)

// The allocator rounds a chunk up to whole pages, and a million keys have two thousand chunks.
func TestChunkFillsItsPages(t *testing.T) {
	const page = 8 << 10
	if unused := (page - unsafe.Sizeof(chunk{})%page) % page; unused >= unsafe.Sizeof(row{}) {
		t.Errorf("a chunk leaves %d bytes of its last page unused", unused)
	}
}
