package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ebb/ebb/internal/natsd"
	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
	"github.com/ebb/ebb/services/bridge"
	"github.com/ebb/ebb/services/coordinator"
	"github.com/ebb/ebb/services/jobwatcher"
	"github.com/ebb/ebb/services/nodewatcher"
)

func Example() {
	ctx, nc, stop := simulatedEbb() // In your program: nats.Connect.
	defer stop()

	ebb, err := client.New(ctx, nc)
	check(err)
	answer, err := ebb.Drain(ctx, &ebbv1.DrainRequest{Id: "OPS-7", Nodes: []string{"node-1"}})
	check(err)
	ending, err := ebb.Wait(ctx, answer.Nodes[0].DrainId)
	check(err)
	reply, err := ebb.Check(ctx, ending.Node.Id, ending.DrainId)
	check(err)
	fmt.Println(ending.Phase, reply.GetSafe())
	// Output: PHASE_COMPLETE true
}

func ExampleClient_Subscribe() {
	ctx, nc, stop := simulatedEbb() // In your program: nats.Connect.
	defer stop()

	ebb, err := client.New(ctx, nc)
	check(err)
	_, err = ebb.Drain(ctx, &ebbv1.DrainRequest{Nodes: []string{"node-2"}})
	check(err)

	ctx, leave := context.WithCancel(ctx)
	defer leave()
	err = ebb.Subscribe(ctx, "inventory", func(_ context.Context, event bus.Event) error {
		fmt.Println(event.Subject, event.Message.(*ebbv1.DrainEnded).Node.Name)
		leave()
		return nil
	}, bus.DrainComplete, bus.DrainFailed)
	fmt.Println(err)
	// Output:
	// drain.complete node-2
	// context canceled
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// simulatedEbb runs ebb in this process, on a simulated cluster.
func simulatedEbb() (ctx context.Context, nc *nats.Conn, stop func()) {
	dir, err := os.MkdirTemp("", "ebb-example-")
	check(err)
	server, err := natsd.Start(natsd.Config{Dir: dir}, zerolog.Nop())
	check(err)
	nc, err = nats.Connect("", server.InProcess())
	check(err)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	cluster := bridge.Simulator(bridge.SimulatorConfig{Nodes: 3, AllocsPerNode: 2})
	var running sync.WaitGroup
	running.Go(func() { check(bridge.Run(ctx, bridge.Config{NATS: nc, Cluster: cluster})) })
	running.Go(func() { check(nodewatcher.Run(ctx, nodewatcher.Config{NATS: nc})) })
	running.Go(func() { check(jobwatcher.Run(ctx, jobwatcher.Config{NATS: nc})) })
	running.Go(func() { check(coordinator.Run(ctx, coordinator.Config{NATS: nc})) })
	return ctx, nc, func() {
		cancel()
		running.Wait()
		nc.Close()
		server.Stop()
		check(os.RemoveAll(dir))
	}
}
