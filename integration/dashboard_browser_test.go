package integration

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/dashboard"
	"github.com/rabbit-qps/rabbit-qps/integration/rig"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

// tab is the dashboard in headless Chromium. A script error, a breach of the
// content policy or a request to another host fails the test.
type tab struct {
	t    *testing.T
	page *rod.Page
}

func openTab(t *testing.T, address string) tab {
	path, found := launcher.LookPath()
	require.True(t, found, "install Chromium")
	chromium := launcher.New().Bin(path).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-component-update").Set("hide-scrollbars")
	control, err := chromium.Launch()
	require.NoError(t, err)
	browser := rod.New().ControlURL(control).NoDefaultDevice()
	t.Cleanup(func() {
		if browser.Close() != nil {
			chromium.Kill()
		}
		chromium.Cleanup()
	})
	require.NoError(t, browser.Connect())
	page := browser.MustPage().WithPanic(func(problem any) { require.FailNow(t, "in the browser", "%v", problem) })

	var mu sync.Mutex
	var faults []string
	note := func(fault bool, text string) {
		mu.Lock()
		defer mu.Unlock()
		if fault {
			faults = append(faults, text)
		}
	}
	go page.EachEvent(
		func(e *proto.RuntimeExceptionThrown) { note(true, e.ExceptionDetails.Exception.Description) },
		func(e *proto.LogEntryAdded) { note(e.Entry.Source == proto.LogLogEntrySourceSecurity, e.Entry.Text) },
		func(e *proto.NetworkRequestWillBeSent) {
			note(!strings.HasPrefix(e.Request.URL, "http://"+address+"/"), e.Request.URL)
		},
	)()
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		assert.Empty(t, faults)
	})
	page.MustSetViewport(1280, 800, 1, false).MustNavigate("http://" + address)
	return tab{t, page}
}

func (b tab) find(selector string) *rod.Element {
	return b.page.Timeout(rig.Patience).MustElement(selector).MustWaitVisible()
}

func (b tab) click(selector string) { b.find(selector).MustClick() }

func (b tab) fill(selector, text string) { b.find(selector).MustSelectAllText().MustInput(text) }

func (b tab) await(selector, text string) {
	b.t.Helper()
	rig.Await(b.t, rig.Patience, selector+" to show "+text, func() bool {
		return strings.Contains(b.page.MustEval(`(s) => document.querySelector(s)?.innerText ?? ""`, selector).Str(), text)
	})
}

func (b tab) logIn(user, password string) {
	b.fill("[name=user]", user)
	b.fill("[name=password]", password)
	b.click("#login button")
}

// look requires that the page fits a desktop and a phone. If QPS_SCREENSHOTS
// names a directory, it saves what each shows, light and dark.
func (b tab) look(name string) {
	b.t.Helper()
	directory := os.Getenv("QPS_SCREENSHOTS")
	for _, screen := range []struct {
		name  string
		width int
	}{{"phone", 360}, {"desktop", 1280}} {
		b.page.MustSetViewport(screen.width, 800, 1, false)
		assert.LessOrEqual(b.t, b.page.MustEval(`() => document.documentElement.scrollWidth`).Int(), screen.width, "%s on a %s", name, screen.name)
		if directory == "" {
			continue
		}
		time.Sleep(1200 * time.Millisecond) // Charts take their new width at the next poll.
		for _, scheme := range []string{"dark", "light"} {
			features := []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
			require.NoError(b.t, proto.EmulationSetEmulatedMedia{Features: features}.Call(b.page))
			b.page.MustScreenshotFullPage(filepath.Join(directory, name+"-"+screen.name+"-"+scheme+".png"))
		}
	}
}

func TestDashboardInABrowser(t *testing.T) {
	const markup = `<img src=x onerror="document.title='hacked'">`
	const key, shownKey = markup + "/#%\u202e\xff", markup + `/#%\u{202e}\xff`
	r, address := rig.New(t), rig.FreeAddr(t)
	owner := r.Start("--listen", address, "--keep-sent", "10")
	publisher, inbox := r.Publisher(), r.Inbox(rig.Destination)
	for range 6 {
		publisher.Text("<script>body</script>", amqp.Table{"qps-key": key, "qps-rate": "1/h", markup: markup})
	}
	publisher.Flush()
	publishNumbered(t, r, strings.Repeat("long", 250), 3, "--rate", "1/h")
	publishNumbered(t, r, "lost", 2, "--delay", "0", "--to", "late")
	publishNumbered(t, r, "bad", 1, "--rate", markup, "--no-check")
	inbox.Expect(2)

	b := openTab(t, address)
	b.logIn("nobody", "mistyped")
	b.await("#login-error", "refused the login")
	b.look("login")
	b.logIn(accountOf(t, r.User(rig.Everything)))
	b.await("#keys tbody tr", shownKey)
	b.await("#keys tbody [data-label=Delayed]", "0")
	b.await("#dead-count", "3")
	b.page.Timeout(rig.Patience).MustElement("path.line.in")
	b.look("keys")
	b.fill("#filter", "longlong")
	b.await("#keys tbody tr", "longlong")
	b.page.MustReload()
	b.await("#keys tbody tr", shownKey)

	b.click("#keys tbody a")
	b.await("#state", "own limit")
	b.click("#peek-sent")
	b.await("#messages", "<script>body</script>")
	b.click("#peek")
	b.await("#messages details:nth-child(5)", "<script>body</script>")
	b.click("#messages summary")
	b.await("#messages dl", markup)
	b.click("#pause")
	b.await("#state", "paused")
	assert.True(t, keyView(t, r, key).Paused, "the key's bytes survive the page")
	b.fill("#rate", "fast")
	b.click("#override")
	b.await("#toast", "no period")
	b.fill("#rate", "2/day")
	b.click("#override")
	b.await(".tiles", "override")
	b.look("key")
	b.click("#clear")
	b.await(".tiles", "header")
	b.click("#purge")
	b.await("#confirm-text", "5 messages, is discarded. This cannot be undone.")
	b.click("#confirm button")
	assert.Equal(t, 5, keyView(t, r, key).Waiting, "Cancel purges nothing")
	delayOne := func(total int) {
		publisher.Text("late", amqp.Table{"qps-key": key, "qps-rate": "1/h", "x-delay": 3_600_000})
		publisher.Flush()
		rig.Await(t, rig.Patience, "one more", func() bool { return keyView(t, r, key).Delayed == total })
	}
	delayOne(1)
	b.await(".tile:nth-child(2) strong", "1")
	b.click("#purge")
	b.await("#confirm-text", "6 messages, is discarded. That includes 1 delayed message.")
	delayOne(2)
	b.click("#confirm-yes")
	b.await("#confirm-text", "grown from 6 to 7 messages")
	assert.Equal(t, 5, keyView(t, r, key).Waiting, "more than was confirmed is not purged")
	b.click("#confirm-yes")
	b.await("#toast", "Purged 7 messages")
	b.click("#resume")
	b.await("#state", "nothing")

	b.click("#nav-dead")
	b.await("#letters", "3 dead letters")
	b.await("#letters", "<img src=x")
	b.look("dead")
	assert.Zero(t, b.page.MustEval(`() => document.querySelectorAll("main img, main script").length`).Int())
	r.Queue("late", nil)
	b.fill("#dead-key", "lost")
	b.click("#dead-find")
	b.await("#letters", "Found 2 of 3 dead letters")
	b.click("#dead-replay")
	b.click("#confirm-yes")
	b.await("#toast", "Replayed 2 dead letters")
	r.Inbox("late").Expect(2)
	b.await("#letters", "Found 0 of 1 dead letter")
	b.fill("#dead-key", "bad")
	b.click("#dead-find")
	b.await("#letters", "Found 1 of 1 dead letter")
	publishNumbered(t, r, "bad", 4, "--rate", markup, "--no-check")
	publishNumbered(t, r, "other", 2, "--rate", markup, "--no-check")
	b.await("#dead-count", "7")
	b.fill("#dead-key", "other")
	b.click("#dead-purge")
	b.await("#confirm-text", "the 1 dead letter found for the key bad")
	b.look("confirm")
	b.click("#confirm-yes")
	b.await("#toast", "Purged 1 dead letter.")
	b.await("#letters", "Found 2 of 6 dead letters")

	b.click("#logout")
	viewer := viewerAccount(r)
	b.logIn(accountOf(t, viewer))
	b.click("#nav-keys")
	b.click("#keys tbody a")
	b.click("#pause")
	b.await("#toast", "Permission refused")
	changePassword(r, viewer)
	b.page.MustEval(`() => document.querySelector("#peek")?.click()`) // A poll may have logged out already.
	b.await("#login-error", "password was changed")
	b.look("logged-out")

	r.Permit("guest", rig.Everything)
	b.logIn("guest", "guest")
	b.await("#login-error", "needs the link")
	link, secret := guestLink(t, owner.Log())
	b.page.MustNavigate(link)
	b.await("#who", "guest")
	assert.NotContains(t, b.page.MustInfo().URL, secret)
	owner.Stop()
	b.await("#trouble", "cannot be reached")
}

// troubledStandby is an instance that has only problems to report.
type troubledStandby struct{ *problem.Board }

func (troubledStandby) Totals() admin.Totals          { return admin.Totals{Connected: true} }
func (s troubledStandby) Problems() []problem.Problem { return s.List() }

func TestDashboardShowsProblemsAndNotes(t *testing.T) {
	r, quiet := rig.New(t), slog.New(slog.DiscardHandler)
	r.Permit("guest", rig.Everything)
	cfg, err := config.New(config.Options{Connection: []string{r.AMQP}})
	require.NoError(t, err)
	server, err := dashboard.Listen("127.0.0.1:0")
	require.NoError(t, err)
	board, done := problem.NewBoard(quiet), make(chan error)
	go func() { done <- server.Serve(t.Context(), cfg, troubledStandby{board}, quiet) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	const mend = `rabbitmqadmin delete binding source=qps_exchange destination_type=queue destination='<img src=x>'`
	board.Raise(problem.Problem{Kind: problem.StrayBinding, Detail: `the queue "<img src=x>" is bound to qps_exchange`, Mend: mend})
	board.Raise(problem.Problem{Kind: problem.Rules, Detail: "rules.yml, line 3: unknown field", Mend: "rabbit-qps rules check rules.yml"})

	b := openTab(t, server.Addr().String())
	b.page.MustNavigate("about:blank").MustNavigate(server.GuestLink())
	b.await("#trouble", "No owner")
	b.await("#problems", mend)
	r.Start()
	b.await("#owner", "process")
	b.await("#problems", mend)
	b.look("problems")
	board.Clear(problem.StrayBinding, "")
	board.Clear(problem.Rules, "")
	b.page.Timeout(rig.Patience).MustElement("#problems[hidden]")

	const note = `"<img src=x>" is still held`
	answers := b.page.HijackRequests()
	answers.MustAdd("*/api/resume", func(h *rod.Hijack) {
		h.Response.SetBody(admin.Reply{Unchanged: true, Notes: []string{"It was not paused.", note}})
	})
	go answers.Run()
	defer answers.MustStop()
	b.page.MustNavigate(server.URL() + "#/key/k")
	b.click("#resume")
	b.await("#toast", "Nothing changed")
	b.await("#notes", note)
	b.look("notes")
	assert.Zero(t, b.page.MustEval(`() => document.querySelectorAll("main img").length`).Int())
}
