package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"sync/atomic"
)

const (
	readBufferSize = 64 << 10

	// A frame is a type, a channel and a length, then the payload, then an end mark.
	frameStart    = 7
	frameOverhead = frameStart + 1
	frameEnd      = 0xCE

	methodFrame = 1
	headerFrame = 2
	bodyFrame   = 3
)

var errNotAMQP = errors.New("the answer is not AMQP")

// guard passes frames on unchanged, but for content headers that would make the
// client library drop the connection. The broker would deliver such a message
// again for ever, so the guard puts a stub in the header's place.
type guard struct {
	source    *bufio.Reader
	gatherer  gatherer
	frameSize atomic.Int64
	greeted   bool
	// The current frame is one of these: bytes still in source, or a copy.
	passing int
	copied  []byte
	bodies  bodyWatcher
}

func newGuard(source io.Reader) *guard {
	g := &guard{gatherer: gatherer{source: source}}
	g.source = bufio.NewReaderSize(&g.gatherer, readBufferSize)
	g.setFrameSize(0)
	return g
}

// setFrameSize takes the negotiated size, where 0 is no limit.
func (g *guard) setFrameSize(size int) {
	if size <= 0 {
		size = math.MaxInt32
	}
	g.frameSize.Store(int64(size))
}

// Read returns part of one frame, and so never waits while it has bytes to give.
func (g *guard) Read(p []byte) (int, error) {
	if g.passing == 0 && g.copied == nil {
		if err := g.nextFrame(); err != nil {
			return 0, err
		}
	}
	if g.copied != nil {
		n := copy(p, g.copied)
		if g.copied = g.copied[n:]; len(g.copied) == 0 {
			g.copied = nil
		}
		return n, nil
	}
	n, err := g.source.Read(p[:min(len(p), g.passing)])
	g.passing -= n
	return n, err
}

func (g *guard) nextFrame() error {
	if g.copied = g.bodies.eraser(); g.copied != nil {
		return nil
	}
	start, err := g.source.Peek(frameStart)
	if err != nil {
		return err
	}
	kind, payloadSize := start[0], binary.BigEndian.Uint32(start[3:])
	if !g.greeted && kind != methodFrame || payloadSize > math.MaxInt32-frameOverhead {
		return errNotAMQP
	}
	g.greeted = true
	size := int(payloadSize) + frameOverhead
	if kind == bodyFrame {
		g.bodies.noteBody(start, payloadSize)
	}
	if kind != headerFrame {
		g.passing = size
		return nil
	}

	g.gatherer.messages++
	frameSize := int(g.frameSize.Load())
	if size <= readBufferSize {
		frame, err := g.source.Peek(size)
		if err != nil {
			return err
		}
		if flawIn(frame, frameSize) == "" {
			g.bodies.noteHeader(frame)
			g.passing = size
			return nil
		}
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(g.source, frame); err != nil {
		return err
	}
	if flaw := flawIn(frame, frameSize); flaw != "" {
		frame = stub(frame, flaw, frameSize)
	}
	g.bodies.noteHeader(frame)
	g.copied = frame
	return nil
}
