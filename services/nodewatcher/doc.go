// Package nodewatcher reports what happens to the nodes that ebb drains or keeps
// cordoned: the cordon is seen, someone lifts it, the node goes down or is deleted.
// It also reports the conditions and tags that have lasted long enough for a trigger, and their clearing.
//
// It reads the log and the mirror's nodes, publishes node.changed, and stores nothing.
// Any number may run.
package nodewatcher
