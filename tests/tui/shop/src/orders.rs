//! The source that the streams in `streams.rs` refer to. It is shown, and never compiled.

pub async fn place(shop: &Shop, order: Order) -> Result<Receipt> {
    let total = order.total();
    let connection = shop.db.checkout(|| shop.pool.get())?;
    connection.reserve(&order)?;
    let payment = shop.cards.charge(total).await?;
    connection.record(&order, &payment)
}
