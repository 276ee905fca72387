package mapper

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"dsfs/internal/common/wire"
	"dsfs/internal/work/queue"
)

const (
	frameInterval = 200 * time.Millisecond
	eraseLine     = "\r\x1b[K"
)

// A progress keeps a bar on the last line of the terminal. A nil one does nothing.
type progress struct {
	queue *queue.Queue
	began time.Time
	// bytes is the size of the inputs, if they are split.
	bytes int64
	timer *time.Timer

	mu sync.Mutex
	// midLine says that an item's output has left the cursor within a line.
	drawn, midLine, over bool
}

func startProgress(p *Plan, q *queue.Queue) *progress {
	if !isTerminal(os.Stderr) || os.Getenv("TERM") == "dumb" || len(p.items) == 0 || p.items[0].Stdin {
		return nil
	}
	bar := &progress{queue: q, began: time.Now()}
	if p.Recipe.Transform.Split > 0 {
		for _, item := range p.items {
			if info, err := os.Stat(string(item.Input)); err == nil {
				bar.bytes += info.Size()
			}
		}
	}
	bar.mu.Lock()
	defer bar.mu.Unlock()
	bar.timer = time.AfterFunc(0, func() {
		bar.mu.Lock()
		defer bar.mu.Unlock()
		if !bar.over {
			bar.draw()
			bar.timer.Reset(frameInterval)
		}
	})
	return bar
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func (p *progress) draw() {
	if p.midLine {
		return
	}
	width, _, _ := term.GetSize(int(os.Stderr.Fd()))
	if width <= 0 {
		width = 80
	}
	f := frame{Counts: p.queue.Status().Counts, bytesDone: p.queue.BytesDone(), bytes: p.bytes, elapsed: time.Since(p.began)}
	fmt.Fprint(os.Stderr, eraseLine, f.line(width-1))
	p.drawn = true
}

// finish leaves the last frame on the screen.
func (p *progress) finish() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.over = true
	p.draw()
	if p.drawn {
		fmt.Fprintln(os.Stderr)
	}
}

// around returns a writer to file that keeps clear of the bar.
func (p *progress) around(file *os.File) io.Writer {
	if p == nil || !isTerminal(file) {
		return file
	}
	return &screenWriter{p, file}
}

type screenWriter struct {
	bar  *progress
	file *os.File
}

func (w *screenWriter) Write(text []byte) (int, error) {
	w.bar.mu.Lock()
	defer w.bar.mu.Unlock()
	if w.bar.drawn {
		fmt.Fprint(os.Stderr, eraseLine)
	}
	w.bar.drawn, w.bar.midLine = false, text[len(text)-1] != '\n'
	return w.file.Write(text)
}

// A frame is the progress at one moment.
type frame struct {
	wire.Counts
	bytesDone, bytes int64
	elapsed          time.Duration
}

func (f frame) line(width int) string {
	done := f.Succeeded + f.Failed + f.Skipped
	total := f.Total()
	seconds := max(f.elapsed.Seconds(), 0.001)
	part, rate := float64(done)/float64(max(total, 1)), fmt.Sprintf("%.1f/s", float64(done)/seconds)
	if f.bytes > 0 {
		rate = fmt.Sprintf("%.1f MiB/s", float64(f.bytesDone)/(1<<20)/seconds)
		if done < total {
			part = min(float64(f.bytesDone)/float64(f.bytes), 1)
		}
	}
	clock := "? left"
	if f.Unfinished() == 0 {
		clock = "in " + f.elapsed.Round(100*time.Millisecond).String()
	} else if part > 0 {
		clock = time.Duration(float64(f.elapsed)*(1-part)/part).Round(time.Second).String() + " left"
	}
	text := fmt.Sprintf("%3d%% %d/%d, %s, %s, %d failed, %d waiting", int(100*part), done, total, rate, clock, f.Failed, f.Waiting)
	if room := min(width-len(text)-3, 30); room >= 5 {
		filled := int(part * float64(room))
		text = "[" + strings.Repeat("#", filled) + strings.Repeat("-", room-filled) + "] " + text
	}
	return text[:min(len(text), width)]
}
