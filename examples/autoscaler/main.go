// Autoscaler is an example of a service that terminates machines once ebb has emptied them.
//
//	NATS_URL=nats://127.0.0.1:4222 NATS_USER=requester NATS_PASSWORD=... autoscaler [NODE...]
//
// It requests a drain of each node named, and then "terminates" nodes until it is interrupted.
// It keeps no state: run again, it picks up the completions that came while it was away.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb/pkg/bus"
	"github.com/ebb/ebb/pkg/client"
	ebbv1 "github.com/ebb/ebb/proto/ebb/v1"
)

// name identifies the autoscaler in the meta of its requests, and names its subscription.
const name = "autoscaler"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:])
	interrupted := ctx.Err() != nil
	if stop(); !interrupted {
		log.Fatal(err)
	}
}

func run(ctx context.Context, nodes []string) error {
	nc, err := nats.Connect(os.Getenv("NATS_URL"), nats.UserInfo(os.Getenv("NATS_USER"), os.Getenv("NATS_PASSWORD")), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer nc.Close()
	ebb, err := client.New(ctx, nc)
	if err != nil {
		return err
	}
	if len(nodes) > 0 {
		answer, err := ebb.Drain(ctx, &ebbv1.DrainRequest{Nodes: nodes, Message: "scaling in", Meta: map[string]string{"owner": name}})
		if err != nil {
			return err
		}
		log.Printf("requested the drain of %q as %s", nodes, answer.RequestId)
	}
	return ebb.Subscribe(ctx, name, func(ctx context.Context, event bus.Event) error {
		return terminate(ctx, ebb, event.Message.(*ebbv1.DrainEnded))
	}, bus.DrainComplete)
}

func terminate(ctx context.Context, ebb *client.Client, drained *ebbv1.DrainEnded) error {
	// Skip drains that other services requested, for example for a reboot.
	if !slices.ContainsFunc(drained.Requests, func(r *ebbv1.RequestRef) bool { return r.Meta["owner"] == name }) {
		return nil
	}
	// The event may be days old, and the node may be back in service by now.
	check, err := ebb.Check(ctx, drained.Node.Id, drained.DrainId)
	if err != nil {
		return err
	}
	if check.GetSafe() {
		log.Printf("terminating %q (%q)", drained.Node.Name, drained.Node.ProviderId)
	} else {
		log.Printf("keeping %q: %s", drained.Node.Name, check.Reason)
	}
	return nil
}
