// Web is the workload of the pods in the QEMU guests. It answers every request on port 8080 with its host name.
//
// On SIGTERM it closes its port at once, as most servers do, so it depends on a preStop hook to lose no requests.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	startDelay := flag.Duration("start-delay", 0, "how long to wait before opening the port")
	stopDelay := flag.Duration("stop-delay", 0, "how long to wait between closing the port and exiting")
	exitCode := flag.Int("exit", -1, "exit at once with this code")
	flag.Parse()
	if *exitCode >= 0 {
		os.Exit(*exitCode)
	}

	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	select {
	case <-terminated.Done():
	case <-time.After(*startDelay):
		if err := serve(terminated); err != nil {
			log.Fatal(err)
		}
	}
	time.Sleep(*stopDelay)
	stop()
}

// serve returns when ctx has ended and the requests in progress have their answers.
func serve(ctx context.Context) error {
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	server := &http.Server{Addr: ":8080", Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, name)
	})}
	closed := make(chan error)
	context.AfterFunc(ctx, func() { closed <- server.Shutdown(context.Background()) })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-closed
}
