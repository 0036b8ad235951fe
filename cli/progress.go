package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

const (
	progressEvery = 500 * time.Millisecond
	clearLine     = "\r\x1b[K"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progress is one line on standard error, if that is a terminal and the command takes long.
type progress struct {
	terminal io.Writer
	stopped  chan struct{}
	drawing  sync.WaitGroup

	mu    sync.Mutex
	text  string
	drawn bool
}

func startProgress(c *cli.Context, text string) *progress {
	p := &progress{terminal: c.App.ErrWriter, stopped: make(chan struct{}), text: text}
	if isTerminal(p.terminal) {
		p.drawing.Go(p.draw)
	}
	return p
}

func (p *progress) set(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.text = text
}

// aside takes the line off the screen while write uses it.
func (p *progress) aside(write func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	return write()
}

func (p *progress) stop() {
	close(p.stopped)
	p.drawing.Wait()
	p.erase()
}

func (p *progress) erase() {
	if p.drawn {
		_, _ = io.WriteString(p.terminal, clearLine)
		p.drawn = false
	}
}

func (p *progress) draw() {
	began := time.Now()
	for tick := time.Tick(progressEvery); ; {
		select {
		case <-tick:
			p.mu.Lock()
			_, _ = fmt.Fprintf(p.terminal, "%s%s (%s)", clearLine, p.text, showSeconds(time.Since(began).Seconds()))
			p.drawn = true
			p.mu.Unlock()
		case <-p.stopped:
			return
		}
	}
}
