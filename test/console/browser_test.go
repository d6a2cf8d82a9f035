// Package console tests the built `drover console` in Chromium.
package console

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"drover/internal/testenv"
	"drover/test/rig"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolate(m)) }

func startConsole(t *testing.T, args ...string) (p *rig.Process, url string) {
	p = rig.Start(t, exec.Command(testenv.Binary(t, "drover"), append([]string{"console", "--listen", "127.0.0.1:0"}, args...)...))
	return p, p.AwaitLog(`at (http://\S+)\n`)[1]
}

type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T, url string) browser {
	testenv.Programs(t, "chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.WSURLReadTimeout(rig.Patience),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-gpu", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := browser{t, ctx}
	b.do(chromedp.EmulateViewport(1440, 910), chromedp.Navigate(url))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b browser, format string, args ...any) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	require.NoError(b.t, err)
	return value
}

// await waits until the elements that match a selector hold a text.
func (b browser) await(selector, text string) {
	b.t.Helper()
	rig.Eventually(b.t, text+" in "+selector, func() (bool, string) {
		shown := evaluate[string](b, `[...document.querySelectorAll(%q)].map(e => e.innerText).join("\n")`, selector)
		return strings.Contains(shown, text), shown + "\non the page:\n" + evaluate[string](b, "document.body.innerText")
	})
}

func (b browser) count(selector string) int {
	return evaluate[int](b, "document.querySelectorAll(%q).length", selector)
}

func (b browser) shows(selector string) bool {
	return evaluate[bool](b, "document.querySelector(%q).checkVisibility()", selector)
}

// click finds and clicks in one step, since a refresh may replace the element.
func (b browser) click(selector string) {
	b.t.Helper()
	evaluate[bool](b, "document.querySelector(%q).click(), true", selector)
}

func (b browser) saveScreenshot(path string) {
	picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(path, picture, 0o644))
}
