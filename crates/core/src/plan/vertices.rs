//! Columns to vertices, numbered for m-threshold scheduling.
//!
//! Kahn's algorithm with a first-in, first-out queue numbers a vertex as soon as its last predecessor is
//! taken off the queue. So the vertices whose predecessors all lie among the first `v` are the first `m(v)`.

use super::{Column, ColumnId, Op};
use petgraph::graph::{DiGraph, NodeIndex};

/// Counted from 0.
pub type VertexId = usize;

/// A numbered graph, which is all that a scheduler knows.
#[derive(Debug)]
pub struct Shape {
    pub successors: Vec<Vec<VertexId>>,
    pub predecessor_counts: Vec<usize>,
    /// The length of the longest path to each vertex. It never falls as the numbers rise.
    pub layers: Vec<usize>,
    /// For `v` from 0 to the number of vertices.
    pub m: Vec<usize>,
}

impl Shape {
    /// Numbers an acyclic graph. Also gives, for each new number, the old one.
    pub fn number(successors: &[Vec<usize>]) -> (Shape, Vec<usize>) {
        let mut waiting = vec![0; successors.len()];
        for &next in successors.iter().flatten() {
            waiting[next] += 1;
        }
        let counts = waiting.clone();
        let mut order: Vec<usize> = (0..successors.len()).filter(|&old| waiting[old] == 0).collect();
        let mut layers = vec![0; order.len()];
        let mut m = vec![order.len()];
        for taken in 0..successors.len() {
            for &next in &successors[order[taken]] {
                waiting[next] -= 1;
                if waiting[next] == 0 {
                    order.push(next);
                    layers.push(layers[taken] + 1);
                }
            }
            m.push(order.len());
        }
        let mut numbers = vec![0; order.len()];
        for (new, &old) in order.iter().enumerate() {
            numbers[old] = new;
        }
        let successors = order.iter().map(|&old| successors[old].iter().map(|&next| numbers[next]).collect()).collect();
        (Shape { successors, predecessor_counts: order.iter().map(|&old| counts[old]).collect(), layers, m }, order)
    }

    pub fn len(&self) -> usize {
        self.successors.len()
    }
}

/// The source operator is one vertex, a cycle through `prev` is one, and so is every other column outside a loop's body.
pub fn number(columns: &[Column]) -> (Vec<Vec<ColumnId>>, Shape) {
    let mut reads = DiGraph::<(), ()>::new();
    for _ in columns {
        reads.add_node(());
    }
    let mut is_inside_loop = vec![false; columns.len()];
    for (id, column) in columns.iter().enumerate() {
        for &input in &column.inputs {
            reads.add_edge(NodeIndex::new(id), NodeIndex::new(input), ());
        }
        if let Op::Loop(inner) = &column.op {
            for &inside in inner.body.iter().chain([&inner.value]) {
                is_inside_loop[inside] = true;
            }
        }
    }
    let mut groups: Vec<Vec<ColumnId>> = vec![Vec::new()];
    for component in petgraph::algo::kosaraju_scc(&reads) {
        let first = component[0].index();
        if let Op::Source(_) = columns[first].op {
            groups[0].push(first);
        } else if !is_inside_loop[first] && !matches!(columns[first].op, Op::Elsewhere) {
            groups.push(component.into_iter().map(NodeIndex::index).collect());
        }
    }
    // A column comes after all that it reads within a phase, so this is the order to compute them in.
    for group in &mut groups {
        group.sort_unstable();
    }
    groups.sort_unstable();

    let mut group_of = vec![0; columns.len()];
    for (index, group) in groups.iter().enumerate() {
        for &column in group {
            group_of[column] = index;
        }
    }
    let mut successors = vec![Vec::new(); groups.len()];
    for (index, group) in groups.iter().enumerate() {
        for from in group.iter().flat_map(|&column| &columns[column].inputs).map(|&input| group_of[input]) {
            if from != index && successors[from].last() != Some(&index) {
                successors[from].push(index);
            }
        }
    }
    let (shape, order) = Shape::number(&successors);
    (order.into_iter().map(|old| std::mem::take(&mut groups[old])).collect(), shape)
}
