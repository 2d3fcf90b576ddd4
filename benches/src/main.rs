fn main() -> anyhow::Result<()> {
    tidewire_benches::main()
}
